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

// echoedArguments matches the end of an "unknown command" error, where the server repeats the
// command's arguments. Those of AUTH and HELLO include a password.
var echoedArguments = regexp.MustCompile(`(?s),? with args beginning with.*`)

// A printer writes the command's output. Text from Redis may hold anything, so tables, JSON and
// notes escape every character that is not printable.
type printer struct {
	stdout, stderr io.Writer
	secrets        []string
	writeErr       error
}

func (p *printer) addSecret(password string) {
	if password != "" {
		p.secrets = append(p.secrets, password)
	}
}

// redact removes passwords from text, which may quote Redis.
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

// A table is rows of cells, which String aligns in columns.
type table [][]string

func (t *table) add(cells ...string) { *t = append(*t, cells) }

// addLines adds a row for each line of text, and labels the first.
func (t *table) addLines(label, text string) {
	for line := range strings.SplitSeq(text, "\n") {
		t.add(label, line)
		label = ""
	}
}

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

// A report is a command's result. It is printed as its table, or with -json, as its own fields.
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

// escape replaces control characters, bidi marks and other invisible characters with \uXXXX. That
// is JSON's notation, so an escaped line of JSON keeps its meaning.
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

// quote returns name, in quotes if it is empty or has spaces or unusual bytes, so that it cannot be
// mistaken for another name.
func quote(name string) string {
	needsQuotes := func(r rune) bool { return r == ' ' || r == '"' || !unicode.IsPrint(r) }
	if name == "" || !utf8.ValidString(name) || strings.ContainsFunc(name, needsQuotes) {
		return strconv.Quote(name)
	}
	return name
}

// A duration prints rounded, and appears in JSON as a number of seconds.
type duration time.Duration

func (d duration) MarshalJSON() ([]byte, error) { return json.Marshal(time.Duration(d).Seconds()) }

func (d duration) String() string {
	unit := time.Millisecond
	if time.Duration(d).Abs() >= time.Minute {
		unit = time.Second
	}
	return time.Duration(d).Round(unit).String()
}

// count returns text such as "1 key" or "2 keys".
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
