// Package fold computes the canonical forms of a text. Texts that a database treats as equal are
// variants of each other, and share a form: "Ann", "ann " and "änn" all have the form "ann".
// Packages l2 and follow call [Forms] to remove all variants of a key or a tag. Start with fold.go.
//
// The forms are coarser than any one collation, because removing too many cache entries only costs
// a load. Instances compare forms by their hashes, so after a change to this package some variants
// are not removed while two releases run together.
package fold

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// Forms returns the canonical forms of text. Two variants of one value have a form in common.
// Most texts have one form, and lower-case ASCII is mostly its own. A text has more if it has a
// character on which collations disagree, such as "ß", which is "ss" to some and "s" to others.
func Forms(text string) []string {
	forms := []string{foldFields(foldCharacters(text))}
	for _, tailor := range tailorings {
		tailored := tailor(text)
		if tailored == text {
			continue
		}
		form := foldFields(foldCharacters(tailored))
		if !slices.Contains(forms, form) {
			forms = append(forms, form)
		}
	}
	return forms
}

// OtherForms returns the forms of text that differ from it. It allocates nothing for canonical
// ASCII.
func OtherForms(text string) []string {
	if !isASCII(text) {
		return slices.DeleteFunc(Forms(text), func(form string) bool { return form == text })
	}
	if form := foldFields(strings.Map(foldASCIIRune, text)); form != text {
		return []string{form}
	}
	return nil
}

func isASCII(text string) bool {
	for i := range len(text) {
		if text[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// foldASCIIRune returns r in lower case, or -1 if r is to be dropped. A backslash is dropped
// because the text of a struct key escapes a colon with one, but does not escape the colon's
// variants.
func foldASCIIRune(r rune) rune {
	switch {
	case 'A' <= r && r <= 'Z':
		return r - 'A' + 'a'
	case r < ' ' || r == unicode.MaxASCII || r == '\\':
		return -1
	}
	return r
}

// foldCharacters removes the differences that the Unicode Collation Algorithm ignores at its first
// level: case, accents, width, ligatures, and invisible characters.
func foldCharacters(text string) string {
	folded := make([]byte, 0, len(text))
	for _, r := range text {
		folded = appendFolded(folded, r)
	}
	// Folding has split Korean syllables into letters. Rejoining them keeps Korean unchanged.
	return string(norm.NFC.Bytes(folded))
}

// appendFolded appends the folded form of r, which may be empty or several characters long.
func appendFolded(folded []byte, r rune) []byte {
	if r < utf8.RuneSelf {
		if r = foldASCIIRune(r); r < 0 {
			return folded
		}
		return append(folded, byte(r))
	}

	if simpler, ok := simplify(r); ok {
		for _, part := range simpler {
			folded = appendFolded(folded, part)
		}
		return folded
	}
	switch {
	case unicode.IsDigit(r):
		return append(folded, asciiDigit(r))
	case unicode.In(r, unicode.M, unicode.Cc, unicode.Cf):
		return folded
	}
	return utf8.AppendRune(folded, r)
}

// simplify returns the simpler characters that r is a variant of, if there are any.
func simplify(r rune) (string, bool) {
	if base, ok := variants()[r]; ok {
		return base, true
	}
	if parts := norm.NFKD.PropertiesString(string(r)).Decomposition(); parts != nil {
		return string(parts), true
	}
	if lower := unicode.ToLower(unicode.ToUpper(r)); lower != r && !unicode.IsMark(r) {
		return string(lower), true
	}
	if firstKatakana <= r && r <= lastKatakana {
		return string(r - firstKatakana + firstHiragana), true
	}
	return "", false
}

const (
	firstHiragana = 'ぁ'
	firstKatakana = 'ァ'
	lastKatakana  = 'ヶ'
)

// asciiDigit converts a digit of any script. Unicode lists digits in runs from 0 to 9.
func asciiDigit(r rune) byte {
	first := r
	for unicode.IsDigit(first - 1) {
		first--
	}
	return '0' + byte((r-first)%10)
}
