package fold_test

import (
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/corral/corral/internal/keys/fold"
)

func shareForm(a, b string) bool {
	forms := fold.Forms(a)
	return slices.ContainsFunc(fold.Forms(b), func(form string) bool { return slices.Contains(forms, form) })
}

const uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"

func TestVariantsShareAForm(t *testing.T) {
	for _, variants := range [][]string{
		{"ann@example.com", "Ann@Example.COM", "ann@example.com  ", "änn@éxample.com", "ａｎｎ＠example.com"},
		{"e", "é", "e\u0301", "e\u200b", "\x01e", "e\u00ad "},
		{"strasse", "Straße", "STRAẞE"},
		{"strase", "Straße"},
		{"aeon", "Æon"},
		{"lodz", "Łódź"},
		{"muller", "Müller"},
		{"myller", "Müller"},
		{"mueller", "Müller"},
		{"istanbul", "İstanbul", "ıstanbul"},
		{"οδος", "ΟΔΟΣ", "οδόσ"},
		{"はは", "ハハ", "ﾊﾊ", "ばぱ"},
		{"한글", "\u1112\u1161\u11ab\u1100\u1173\u11af"},
		{"a😀", "A🍣", "a\ufffd"},
		{"ab", "𝐀𝐛"},
		{"7", "007", "+7", " 7", "7.0", "７", "٧"},
		{"-1.5", "-01.50"},
		{"0", "-0", "000", ".0"},
		{uuid, strings.ToUpper(uuid), "{" + uuid + "}", strings.ReplaceAll(uuid, "-", "")},
		{"00000000-0000-0000-0000-000000000007", "00000000000000000000000000000007"},
		{"ann:7:" + uuid, "Ann  :+07:{" + uuid + "}"},
		{`a\:b:1`, "a：b:1"},
		{`{ann 5 "x"}`, `{Ann   5 "x "}`},
	} {
		for _, a := range variants {
			for _, b := range variants {
				if !shareForm(a, b) {
					t.Errorf("%q has the forms %q, and %q has %q", a, fold.Forms(a), b, fold.Forms(b))
				}
			}
		}
	}
}

func TestCanonicalTextsAreTheirOwnForms(t *testing.T) {
	ascii := []string{"", "ann@example.com", "john smith", "strasse", "agent007", "user:42", "-7", "0", "2024-01-05", uuid}
	for _, text := range append(ascii, "москва", "東京都", "日本", "한글", "さくら", "محمد") {
		if other := fold.OtherForms(text); len(other) > 0 {
			t.Errorf("%q has the other forms %q", text, other)
		}
	}
	for _, text := range ascii {
		if n := testing.AllocsPerRun(10, func() { fold.OtherForms(text) }); n > 0 {
			t.Errorf("%q takes %v allocations", text, n)
		}
	}
}

func TestOtherValuesStayApart(t *testing.T) {
	texts := []string{"ann", "anna", "an n", "u", "y", "s", "ss", "7", "70", "-7", "7.5", "a", "😀", "東", "京", "a:b", "ab"}
	for i, a := range texts {
		for _, b := range texts[:i] {
			if shareForm(a, b) {
				t.Errorf("%q and %q share a form", a, b)
			}
		}
	}
}

// A follower tries a KeyFunc with a key in another case, and would blame the KeyFunc if fold
// missed that case. The test also shows that the table of variants has no cycle.
func TestEveryCharacterSharesAFormWithItsOtherCases(t *testing.T) {
	for r := range rune(0x20000) {
		forms := fold.Forms(string(r))
		for _, other := range []rune{unicode.ToUpper(r), unicode.ToLower(r)} {
			if other != r && !shareForm(string(r), string(other)) {
				t.Errorf("%U has the forms %q, and %U has none of them", r, forms, other)
			}
		}
	}
}
