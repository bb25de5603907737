package fold

import (
	"strings"
	"unicode/utf8"
)

// tailorings rewrite the characters that a family of collations compares in a way of its own. One
// form for all of them would have to take "u" for "y", and every letter for every emoji.
var tailorings = []func(string) string{
	// utf8mb4_unicode_ci takes all characters beyond U+FFFF for one.
	mergeSupplementary,
	// utf8mb4_general_ci does too, and it compares one character with one.
	func(text string) string { return general.Replace(mergeSupplementary(text)) },
	// latin1_swedish_ci was the default of MySQL and MariaDB for many years.
	swedish.Replace,
	// latin1_german2_ci and the other phone-book orders spell umlauts out.
	german.Replace,
}

var (
	general = strings.NewReplacer("ß", "s", "\u0345", "ι")
	swedish = strings.NewReplacer(
		"Ü", "y", "ü", "y", "Å", "[", "å", "[", "Ö", "]", "ö", "]",
		"Ä", `\`, "ä", `\`, "Æ", `\`, "æ", `\`,
	)
	german = strings.NewReplacer("Ä", "ae", "ä", "ae", "Ö", "oe", "ö", "oe", "Ü", "ue", "ü", "ue")
)

func mergeSupplementary(text string) string {
	return strings.Map(func(r rune) rune {
		if r > 0xFFFF {
			return utf8.RuneError
		}
		return r
	}, text)
}
