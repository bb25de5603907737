package fold

import (
	_ "embed" // for go:embed
	"strconv"
	"strings"
	"sync"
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

// variantsText lists the characters that collations treat as other characters, although Unicode has
// no decomposition or case mapping that says so: "ø" is "o", and "æ" is "ae". Each item is a code
// point in hex, "=", and the code points that it stands for, joined by "+". Nothing follows the "="
// of a character that collations ignore.
//
// The items come from WEIGHT_STRING in MySQL and MariaDB, under the collations that follow
// versions 4 to 14 of the Unicode Collation Algorithm. TestCollationsAgreeWithFold in
// test/follow/outbox names any character that is missing.
//
//go:embed variants.txt
var variantsText string

// variants is parsed at its first use, since most programs have only ASCII keys.
var variants = sync.OnceValue(func() map[rune]string {
	table := make(map[rune]string)
	for item := range strings.FieldsSeq(variantsText) {
		variant, base, _ := strings.Cut(item, "=")
		table[parseCodePoints(variant)[0]] = string(parseCodePoints(base))
	}
	return table
})

func parseCodePoints(text string) []rune {
	var points []rune
	for hex := range strings.SplitSeq(text, "+") {
		if point, err := strconv.ParseInt(hex, 16, 32); err == nil {
			points = append(points, rune(point))
		}
	}
	return points
}
