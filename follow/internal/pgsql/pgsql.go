// Package pgsql holds the PostgreSQL SQL that follow/postgres and follow/outbox share. This file
// has the quoting, catalog.go has the query that describes tables, and setup.go has the program
// that runs a set-up without blocking the application. The package only builds and parses text, so
// it links no driver.
package pgsql

import (
	"fmt"
	"strings"

	"github.com/corral/corral/follow/internal/source"
)

// Dialect lets the checks in package source write PostgreSQL's SQL into their errors.
var Dialect = source.Dialect{Quote: Name, Retype: func(column string, to source.Kind) string {
	return fmt.Sprintf("ALTER COLUMN %s TYPE %s USING %[1]s::%[2]s", column, typeForKey[to])
}}

// typeForKey is the column type that an error suggests for each kind of key.
var typeForKey = map[source.Kind]string{source.Integer: "bigint", source.Text: "text", source.UUID: "uuid", source.Bool: "boolean"}

// Name quotes an identifier.
func Name(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// Literal quotes text as a string literal that is valid under any standard_conforming_strings.
func Literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// DollarQuote quotes the body of a function or a DO block, with a tag that text does not contain.
func DollarQuote(text string) string {
	tag := "$corral$"
	for strings.Contains(text, tag) {
		tag = "$_" + tag[1:]
	}
	return tag + "\n" + text + "\n" + tag
}
