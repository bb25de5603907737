package postgres

import (
	"strings"
	"unicode/utf8"

	"github.com/corral/corral/follow/internal/source"
)

// A rule can remove a key only if the stream gives it the same bytes that the application has. That
// always holds in a UTF8 database, and in an SQL_ASCII one, which converts nothing. In any other
// database it depends on the application's client_encoding, and the only evidence of that is the
// client_encoding in the follower's DSN.

// streamsASCIIOnly reports whether text other than ASCII may have different bytes in the stream
// than in the application.
func (c *controlConn) streamsASCIIOnly() bool {
	if c.server.serverEncoding == "UTF8" || c.server.serverEncoding == "SQL_ASCII" {
		return false
	}
	return c.server.clientEncoding != "UTF8" || c.untranslatable.Load()
}

// streamEncoding returns the stream's client_encoding. It avoids needless conversions, because a
// conversion that fails ends the stream.
func (c *controlConn) streamEncoding() string {
	if c.server.serverEncoding == "SQL_ASCII" || c.streamsASCIIOnly() {
		return c.server.serverEncoding
	}
	return "UTF8"
}

// withholdNonASCII makes row's non-ASCII values unknown. A rule that reads one clears its cache.
func withholdNonASCII(row *source.Row) {
	if row == nil {
		return
	}
	for i, value := range row.Values {
		if !strings.ContainsFunc(value.Text, func(r rune) bool { return r >= utf8.RuneSelf }) {
			continue
		}
		row.Values[i].Known = false
		lacks := row.MissingColumnError
		withheld := row.Columns[i]
		row.MissingColumnError = func(column string) error {
			if column != withheld {
				return lacks(column)
			}
			return source.NewSetupError("", "column %q has text that is not ASCII, in a database that is not UTF8: "+
				"such text can be read only if the DSN has client_encoding=UTF8, as the application's "+
				"must too, and no row has a character that UTF-8 lacks", column)
		}
	}
}
