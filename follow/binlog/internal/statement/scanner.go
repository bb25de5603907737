package statement

import (
	"regexp"
	"slices"
	"strings"
)

var (
	// ignored matches white space and comments. The server runs what is inside a comment that opens
	// with "/*!" or "/*M!", so of such a comment only the two ends are ignored.
	ignored = regexp.MustCompile(`^(?s:[\s\v]+|/\*M?!\d*|\*/|/\*.*?\*/|#[^\n]*|--\n|--[\x00- ][^\n]*)*`)
	// lexeme matches a word, a quoted name, a string, or any one character.
	lexeme = regexp.MustCompile(`^(?s:[\w$\x{80}-\x{10ffff}]+|` + "`(?:[^`]|``)*`" + `|"(?:[^"]|"")*"|'(?:[^'\\]|\\.)*'|.)`)
	isWord = regexp.MustCompile(`^[\w$\x{80}-\x{10ffff}]`)
)

// A token is a word, a quoted name, a string or a symbol. The zero token is the end of the text.
type token struct {
	text    string
	keyword string // keyword is an unquoted word in capitals.
	name    string // name is the token as a table's name, or "" if it cannot be one.
}

// A scanner holds the text that has yet to be split into tokens.
type scanner struct{ rest string }

func (s *scanner) next() token {
	s.rest = s.rest[len(ignored.FindString(s.rest)):]
	t := token{text: lexeme.FindString(s.rest)}
	s.rest = s.rest[len(t.text):]

	switch {
	case isWord.MatchString(t.text):
		t.keyword = strings.ToUpper(t.text)
		t.name = t.text
	// Double quotes enclose a name under ANSI_QUOTES. To take a string for a name is harmless.
	case len(t.text) > 1 && (t.text[0] == '`' || t.text[0] == '"'):
		quote := t.text[:1]
		t.name = strings.ReplaceAll(t.text[1:len(t.text)-1], quote+quote, quote)
	}
	return t
}

// peek returns the next token without consuming it.
func (s *scanner) peek() token {
	ahead := *s
	return ahead.next()
}

// skipTo consumes tokens up to the first of the keywords, and returns that keyword. It returns ""
// if the text has none of them.
func (s *scanner) skipTo(keywords ...string) string {
	for t := s.next(); t.text != ""; t = s.next() {
		if slices.Contains(keywords, t.keyword) {
			return t.keyword
		}
	}
	return ""
}
