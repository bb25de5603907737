package postgres

import (
	"fmt"
	"io"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

func TestFailuresAfterWhichASlotIsReplaced(t *testing.T) {
	for name, c := range map[string]struct {
		err     error
		crashes bool
		want    int
	}{
		"a cut":                 {err: io.EOF, want: 20},
		"a shutdown":            {err: &pgconn.PgError{Code: "57P01"}, want: 20},
		"a crash":               {err: io.EOF, crashes: true, want: 4},
		"an error":              {err: &pgconn.PgError{Code: "XX000"}, want: 3},
		"a missing publication": {err: &pgconn.PgError{Code: undefinedObject}, want: 1},
	} {
		var count failureCount
		for range 2 { // The count starts again once a term has caught up.
			terms := 0
			for ; count.stuckAt(1) == nil && terms < 100; terms++ {
				lastCrash := ""
				if c.crashes {
					lastCrash = fmt.Sprint(terms)
				}
				count.add(1, lastCrash, c.err)
			}
			if terms != c.want {
				t.Errorf("with %s in each term, the slot lasted %d terms, want %d", name, terms, c.want)
			}
			count.reset()
		}
	}
}
