package keyid_test

import (
	"testing"

	"github.com/corral/corral/internal/keys/keyid"
)

// Other releases name keys by these IDs, and seed entries' checksums with them.
func TestIDsAreAsReleased(t *testing.T) {
	for text, want := range map[string]string{
		"k": "c3d31922c50b1b63", "": "ef46db3751d8e999", "0": "0000000000000000",
		"1": "9e3779b9e17d05ac", "-1": "61c88646e17d05ad", "18446744073709551615": "61c88646e17d05ad",
	} {
		if got := keyid.Format(keyid.Of(text)); got != want {
			t.Errorf("%q has ID %s, want %s", text, got, want)
		}
	}
}

func TestTextsThatAreNearlyIntegersHaveIDsOfTheirOwn(t *testing.T) {
	seen := make(map[keyid.ID]string)
	for _, text := range []string{"7", "07", "-7", "+7", "7 ", "7.0", "0", "-0", "00", "-", "--7", "70", "6:"} {
		if other, twice := seen[keyid.Of(text)]; twice {
			t.Errorf("%q and %q share an ID", text, other)
		}
		seen[keyid.Of(text)] = text
	}
}

func TestIntegerInvertsOf(t *testing.T) {
	for text, want := range map[string]int64{"0": 0, "42": 42, "-7": -7, "4398046511103": 1<<42 - 1} {
		if n, ok := keyid.Of(text).Integer(); !ok || n != want {
			t.Errorf("%s: got %d, %t", text, n, ok)
		}
	}
	for _, text := range []string{"", "ada", "042", "4398046511104"} {
		if n, ok := keyid.Of(text).Integer(); ok {
			t.Errorf("%q is taken for the integer %d", text, n)
		}
	}
}
