package fold

import (
	"cmp"
	"strings"
	"unicode/utf8"
)

// separators divide a text into fields. A struct key has colons between its fields, and a KeyFunc
// or a tag is likely to use one of the other characters.
const separators = ":/|,;=&#_"

// foldFields removes the differences that depend on where a value starts and ends: padding, and
// the ways to write a number or a UUID. It returns text itself if there are none.
func foldFields(text string) string {
	var folded []byte
	copied := 0 // The text before this index is in folded.
	for start := 0; start < len(text); {
		end := len(text)
		if i := strings.IndexAny(text[start:], separators); i >= 0 {
			end = start + i
		}
		if field := foldField(text[start:end]); field != text[start:end] {
			folded = append(folded, text[copied:start]...)
			folded = append(folded, field...)
			copied = end
		}
		start = end + 1
	}
	if copied == 0 {
		return text
	}
	return string(folded) + text[copied:]
}

// foldField returns the canonical form of one field.
func foldField(field string) string {
	field = dropPadding(field)
	if uuid, ok := foldUUID(field); ok {
		return uuid
	}
	number, ok := foldNumber(field)
	if !ok {
		return field
	}
	if uuid, ok := foldUUID(number); ok { // A number of 32 digits is also a UUID.
		return uuid
	}
	return number
}

// dropPadding keeps only one space between words. A KeyFunc may put anything after a padded value,
// such as a quote or a brace, so spaces before punctuation go too.
func dropPadding(field string) string {
	field = strings.Trim(field, " ")
	var kept []byte
	copied := 0 // The text before this index is in kept, without its padding.
	for i := range len(field) {
		if field[i] == ' ' && !startsWord(field[i+1]) {
			kept = append(kept, field[copied:i]...)
			copied = i + 1
		}
	}
	if copied == 0 {
		return field
	}
	return string(kept) + field[copied:]
}

func startsWord(c byte) bool {
	return 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c >= utf8.RuneSelf
}

// foldUUID returns a UUID with the usual dashes and no braces.
func foldUUID(field string) (string, bool) {
	const digits, usualLength = 32, 36
	if len(field) < digits || !consistsOf(field, "0123456789abcdef-{}") {
		return "", false
	}
	hex := make([]byte, 0, digits)
	for _, c := range []byte(field) {
		if c != '-' && c != '{' && c != '}' {
			hex = append(hex, c)
		}
	}
	if len(hex) != digits {
		return "", false
	}

	usual := append(make([]byte, 0, usualLength), hex[:8]...)
	for _, group := range [...][]byte{hex[8:12], hex[12:16], hex[16:20], hex[20:]} {
		usual = append(usual, '-')
		usual = append(usual, group...)
	}
	if string(usual) == field {
		return field, true
	}
	return string(usual), true
}

// foldNumber returns a decimal number with no plus sign, and no leading or trailing zeros.
func foldNumber(field string) (string, bool) {
	const digits = "0123456789"
	unsigned, negative := strings.CutPrefix(field, "-")
	if !negative {
		unsigned = strings.TrimPrefix(field, "+")
	}
	integer, fraction, _ := strings.Cut(unsigned, ".")
	if len(integer)+len(fraction) == 0 || !consistsOf(integer, digits) || !consistsOf(fraction, digits) {
		return "", false
	}

	integer = cmp.Or(strings.TrimLeft(integer, "0"), "0")
	var sign, point string
	fraction = strings.TrimRight(fraction, "0")
	if fraction != "" {
		point = "."
	}
	if negative && (integer != "0" || fraction != "") {
		sign = "-"
	}
	if sign+integer+point+fraction == field { // This comparison allocates nothing.
		return field, true
	}
	return sign + integer + point + fraction, true
}

func consistsOf(text, characters string) bool { return strings.TrimLeft(text, characters) == "" }
