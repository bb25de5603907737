package keyid

import "testing"

func TestAnIDGivesBackItsInteger(t *testing.T) {
	for text, want := range map[string]int64{"0": 0, "42": 42, "-7": -7, "4398046511103": 1<<42 - 1} {
		if n, ok := Of(text).Integer(); !ok || n != want {
			t.Errorf("%s: got %d, %t", text, n, ok)
		}
	}
	for _, text := range []string{"", "ada", "042", "4398046511104"} {
		if n, ok := Of(text).Integer(); ok {
			t.Errorf("%q passes for %d", text, n)
		}
	}
}
