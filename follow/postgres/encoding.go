package postgres

import (
	"strings"
	"unicode/utf8"

	"github.com/corral/corral/follow/internal/source"
)

// A key must come from the stream with the bytes that the application has for it. That is so in a
// UTF8 database, and in an SQL_ASCII one, which converts nothing. In any other, it depends on the
// application's client_encoding, for which the DSN's is the only evidence.

// streamsASCIIOnly reports whether only ASCII text is sure to be spelt as the application spells
// it.
func (c *control) streamsASCIIOnly() bool {
	if c.serverEncoding == "UTF8" || c.serverEncoding == "SQL_ASCII" {
		return false
	}
	return c.clientEncoding != "UTF8" || c.untranslatable.Load()
}

// streamEncoding avoids a conversion that is not needed, since one that fails ends the stream.
func (c *control) streamEncoding() string {
	if c.serverEncoding == "SQL_ASCII" || c.streamsASCIIOnly() {
		return c.serverEncoding
	}
	return "UTF8"
}

// withholdNonASCII makes a rule that reads such a value of row clear its cache.
func withholdNonASCII(row *source.Row) {
	if row == nil {
		return
	}
	for i, value := range row.Values {
		if !strings.ContainsFunc(value.Text, func(r rune) bool { return r >= utf8.RuneSelf }) {
			continue
		}
		row.Values[i].Known = false
		lacks := row.Lacks
		withheld := row.Columns[i]
		row.Lacks = func(column string) error {
			if column != withheld {
				return lacks(column)
			}
			return source.NewSetupError("", "column %q has text that is not ASCII, in a database that is not UTF8: "+
				"such text can be read only if the DSN has client_encoding=UTF8, as the application's "+
				"must too, and no row has a character that UTF-8 lacks", column)
		}
	}
}
