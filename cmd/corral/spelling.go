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

// withoutQuotes undoes the quoting of a CSV field.
func withoutQuotes(text string) string {
	if len(text) < 2 || text[0] != '"' || text[len(text)-1] != '"' {
		return text
	}
	return strings.ReplaceAll(text[1:len(text)-1], `""`, `"`)
}
