package keytext_test

import (
	"testing"

	"github.com/corral/corral/internal/keytext"
)

func TestSpellingAsReleasesCompareIt(t *testing.T) {
	type userID uint16
	type key struct {
		Tenant string
		_      int
		User   userID
	}
	for _, test := range [][2]string{
		{keytext.Spelling[string](false), "string"},
		{keytext.Spelling[int64](false), "integer"},
		{keytext.Spelling[userID](false), "integer"},
		{keytext.Spelling[[16]byte](false), "array"},
		{keytext.Spelling[key](false), "{Tenant string,User integer}"},
		{keytext.Spelling[string](true), "func string"},
		{keytext.Spelling[*key](true), "func {Tenant string,User integer}"},
		{keytext.Spelling[struct{ Of key }](true), "func {Of {Tenant string,User integer}}"},
		{keytext.Spelling[any](true), "func interface"},
		{keytext.Spelling[keytext.Verbatim](false), ""},
	} {
		if got, want := test[0], test[1]; got != want {
			t.Errorf("got the spelling %q, want %q", got, want)
		}
	}
}
