package fold

import (
	"strings"
	"unicode/utf8"
)

// Each of the tailorings rewrites the characters that one family of collations compares in its own
// way, and so gives a text one more form. A single form for all collations would be too coarse: it
// would have to equate "u" with "y", and every letter with every emoji.
var tailorings = []func(string) string{
	// utf8mb4_unicode_ci treats all characters beyond U+FFFF as equal.
	mergeSupplementary,
	// utf8mb4_general_ci does the same, and never expands one character into two.
	func(text string) string { return general.Replace(mergeSupplementary(text)) },
	// latin1_swedish_ci was the default of MySQL and MariaDB for many years.
	swedish.Replace,
	// latin1_german2_ci and the other phone-book orders expand umlauts to two letters.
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
