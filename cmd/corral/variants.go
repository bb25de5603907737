package main

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

var colourCode = regexp.MustCompile("\x1b\\[[0-9;]*[mK]")

// cleanups undo, in order, what terminals, editors and spreadsheets do to a line.
var cleanups = []func(string) string{
	func(text string) string { return colourCode.ReplaceAllString(text, "") },
	func(text string) string { return strings.TrimRightFunc(text, isBlank) },
	func(text string) string { return strings.TrimLeftFunc(text, isBlank) },
	withoutEmptyColumns,
	withoutQuotes,
	func(text string) string { return strings.TrimFunc(text, isBlank) },
}

// withVariants returns each of texts, followed by its variants: the other keys or tags that the
// user may have meant by it. A key can really end in a space or be in quotes, and only the user
// knows. Deleting too much from a cache costs a load, while deleting too little leaves a wrong
// value, so every variant is deleted.
func withVariants(texts ...string) (all []string) {
	for _, text := range texts {
		variants := []string{text}
		add := func(variant string) {
			if variant != "" && !slices.Contains(variants, variant) {
				variants = append(variants, variant)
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
		all = append(all, variants...)
	}
	return all
}

// isBlank reports whether r is a space, or a zero-width character such as web pages leave in text.
func isBlank(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

func withoutEmptyColumns(text string) string {
	return strings.TrimRightFunc(text, func(r rune) bool { return r == ',' || r == ';' || isBlank(r) })
}

// withoutQuotes undoes the quoting of a CSV field, a shell or a word processor.
func withoutQuotes(text string) string {
	if inner, quoted := between(text, `"`, `"`); quoted {
		return strings.ReplaceAll(inner, `""`, `"`)
	}
	for _, pair := range [][2]string{{"'", "'"}, {"‘", "’"}, {"“", "”"}} {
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
