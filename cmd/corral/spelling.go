package main

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// A targetList is the keys or tags that a command is to delete.
type targetList struct {
	given     int      // The user gave this many.
	spellings []string // These are deleted: each text as it was given, and whatever else it may mean.
}

var colourCode = regexp.MustCompile("\x1b\\[[0-9;]*[mK]")

// cleanups undo, in order, what terminals, editors and spreadsheets do to a line.
var cleanups = []func(string) string{
	withoutColours,
	func(text string) string { return strings.TrimRightFunc(text, isBlank) },
	func(text string) string { return strings.TrimLeftFunc(text, isBlank) },
	withoutEmptyColumns,
	withoutQuotes,
	func(text string) string { return strings.TrimFunc(text, isBlank) },
}

// spell returns all that texts may mean. A key can really end in a space or be in quotes, and only
// its user knows. Deleting too much from a cache costs a load, while deleting too little leaves a
// wrong value, so every spelling is deleted.
func spell(texts []string) targetList {
	list := targetList{given: len(texts)}
	for _, text := range texts {
		spellings := []string{text}
		add := func(spelling string) {
			if spelling != "" && !slices.Contains(spellings, spelling) {
				spellings = append(spellings, spelling)
			}
		}
		for _, clean := range cleanups {
			text = clean(text)
			add(text)
		}
		add(asBytesKey(text))
		// An accent can be part of its letter or a character of its own.
		add(norm.NFC.String(text))
		add(norm.NFD.String(text))
		list.spellings = append(list.spellings, spellings...)
	}
	return list
}

// isBlank includes characters without width, which come along with text from a web page.
func isBlank(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

func withoutColours(text string) string {
	if !strings.Contains(text, "\x1b") { // This spares a million lines the regular expression.
		return text
	}
	return colourCode.ReplaceAllString(text, "")
}

func withoutEmptyColumns(text string) string {
	return strings.TrimRightFunc(text, func(r rune) bool { return r == ',' || r == ';' || isBlank(r) })
}

// quotePairs are the quotes that a shell, a program or a word processor puts around a text.
var quotePairs = [][2]string{{"'", "'"}, {"‘", "’"}, {"“", "”"}}

// withoutQuotes undoes the quoting of a CSV field, or takes off one of quotePairs.
func withoutQuotes(text string) string {
	if inner, quoted := between(text, `"`, `"`); quoted {
		return strings.ReplaceAll(inner, `""`, `"`)
	}
	for _, pair := range quotePairs {
		if inner, quoted := between(text, pair[0], pair[1]); quoted {
			return inner
		}
	}
	return text
}

func between(text, opening, closing string) (inner string, found bool) {
	inner, opens := strings.CutPrefix(text, opening)
	inner, closes := strings.CutSuffix(inner, closing)
	return inner, opens && closes
}

var uuid = regexp.MustCompile(`^[[:xdigit:]]{8}(-?[[:xdigit:]]{4}){3}-?[[:xdigit:]]{12}$`)

// asBytesKey returns a UUID as the text of a [16]byte key, which is lower-case hex without dashes.
func asBytesKey(text string) string {
	if !uuid.MatchString(text) {
		return text
	}
	return strings.ToLower(strings.ReplaceAll(text, "-", ""))
}
