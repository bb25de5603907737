package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// A server that lacks a command repeats its arguments, which for AUTH and HELLO are a password.
var echoedArguments = regexp.MustCompile(`(?s),? with args beginning with.*`)

// A printer is the only way to the terminal. It escapes whatever is not printable.
type printer struct {
	stdout, stderr io.Writer
	secrets        []string
	writeErr       error
}

func (p *printer) keepSecret(password string) {
	if password != "" {
		p.secrets = append(p.secrets, password)
	}
}

// redact is for text that may quote Redis.
func (p *printer) redact(text string) string {
	for _, secret := range p.secrets {
		text = strings.ReplaceAll(text, secret, "***")
	}
	return echoedArguments.ReplaceAllString(text, "")
}

// note writes one line to standard error.
func (p *printer) note(format string, args ...any) {
	fmt.Fprintf(p.stderr, "corral: %s\n", escape(p.redact(fmt.Sprintf(format, args...))))
}

func (p *printer) write(text string) {
	_, err := io.WriteString(p.stdout, text)
	p.writeErr = cmp.Or(p.writeErr, err)
}

// A table is lines of cells.
type table [][]string

func (t *table) add(cells ...string) { *t = append(*t, cells) }

func (t table) String() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, cells := range t {
		escaped := make([]string, len(cells))
		for i, cell := range cells {
			escaped[i] = escape(cell)
		}
		fmt.Fprintln(w, strings.Join(escaped, "\t"))
	}
	_ = w.Flush()
	return text.String()
}

// A report is a command's result, which is its own JSON.
type report interface{ table() table }

func (s *session) print(r report) {
	if !s.json {
		s.write(r.table().String())
		return
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	s.writeErr = cmp.Or(s.writeErr, encoder.Encode(r))
	s.write(escape(strings.TrimSpace(text.String())) + "\n")
}

// escape spells controls, bidi marks and whatever else is invisible as JSON does, so a line of JSON
// keeps its meaning.
func escape(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// quote keeps a name that is empty, or has spaces or odd bytes, from passing for another.
func quote(name string) string {
	if name == "" || !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return r == ' ' || r == '"' || !unicode.IsPrint(r) }) {
		return strconv.Quote(name)
	}
	return name
}

// A span is a duration, which JSON has in seconds.
type span time.Duration

func (s span) MarshalJSON() ([]byte, error) { return json.Marshal(time.Duration(s).Seconds()) }

func (s span) String() string {
	d := time.Duration(s)
	if d.Abs() >= time.Minute {
		return d.Round(time.Second).String()
	}
	return d.Round(time.Millisecond).String()
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
