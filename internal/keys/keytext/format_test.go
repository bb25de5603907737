package keytext_test

import (
	"testing"

	"github.com/corral/corral/internal/keys/keytext"
)

func TestFormatAsReleasesCompareIt(t *testing.T) {
	type userID uint16
	type key struct {
		Tenant string
		_      int
		User   userID
	}
	for _, test := range [][2]string{
		{keytext.Format[string](false), "string"},
		{keytext.Format[int64](false), "integer"},
		{keytext.Format[userID](false), "integer"},
		{keytext.Format[[16]byte](false), "array"},
		{keytext.Format[key](false), "{Tenant string,User integer}"},
		{keytext.Format[string](true), "func string"},
		{keytext.Format[*key](true), "func {Tenant string,User integer}"},
		{keytext.Format[struct{ Of key }](true), "func {Of {Tenant string,User integer}}"},
		{keytext.Format[any](true), "func interface"},
		{keytext.Format[keytext.Verbatim](false), ""},
	} {
		got, want := test[0], test[1]
		if got != want {
			t.Errorf("got the format %q, want %q", got, want)
		}
	}
}
