package fold

import (
	_ "embed" // for go:embed
	"strconv"
	"strings"
	"sync"
)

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
