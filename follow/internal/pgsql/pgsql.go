// Package pgsql is the PostgreSQL that both sources of package follow speak. It links no driver.
package pgsql

import (
	"fmt"
	"strings"

	"github.com/corral/corral/follow/internal/source"
)

// Dialect is PostgreSQL's.
var Dialect = source.Dialect{Quote: Name, Retype: func(column string, to source.Kind) string {
	name := map[source.Kind]string{source.Integer: "bigint", source.Text: "text", source.UUID: "uuid", source.Bool: "boolean"}[to]
	return fmt.Sprintf("ALTER COLUMN %s TYPE %s USING %[1]s::%[2]s", column, name)
}}

// Name quotes an identifier.
func Name(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// Literal quotes text, whatever standard_conforming_strings is.
func Literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// Body quotes the body of a function, with dollars that it does not hold.
func Body(text string) string {
	tag := "$corral$"
	for strings.Contains(text, tag) {
		tag = "$_" + tag[1:]
	}
	return tag + "\n" + text + "\n" + tag
}
