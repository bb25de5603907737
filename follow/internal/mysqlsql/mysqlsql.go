// Package mysqlsql has what follow/binlog and follow/outbox both know about MySQL and MariaDB.
package mysqlsql

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/corral/corral/follow/internal/source"
)

// Dialect writes the SQL of the errors that all sources share.
var Dialect = source.Dialect{Quote: Name, Retype: func(column string, to source.Kind) string {
	return "MODIFY " + column + " " + typeForKey[to]
}}

// typeForKey is the column type that an error suggests for each kind of key.
var typeForKey = map[source.Kind]string{
	source.Integer: "bigint", source.Text: "varchar(255)", source.UUID: "binary(16)", source.Bool: "boolean",
}

// Name quotes an identifier.
func Name(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// Grantee quotes "user@host", or a MariaDB role, which has no host.
func Grantee(account string) string {
	at := strings.LastIndexByte(account, '@')
	if at < 0 || at == len(account)-1 {
		return Name(strings.TrimSuffix(account, "@"))
	}
	return Name(account[:at]) + "@" + Name(account[at+1:])
}

// Lower returns a table's name as a server with lower_case_table_names compares it.
func Lower(name source.TableName) source.TableName {
	return source.TableName{Schema: strings.ToLower(name.Schema), Name: strings.ToLower(name.Name)}
}

var kinds = map[string]source.Kind{
	"tinyint": source.Integer, "smallint": source.Integer, "mediumint": source.Integer,
	"int": source.Integer, "bigint": source.Integer, "bit": source.Integer,
	"decimal": source.Decimal, "date": source.Date, "uuid": source.UUID,
	"char": source.Text, "varchar": source.Text, "enum": source.Text,
	"tinytext": source.Text, "text": source.Text, "mediumtext": source.Text, "longtext": source.Text,
	"binary": source.Bytes, "varbinary": source.Bytes,
	"tinyblob": source.Bytes, "blob": source.Bytes, "mediumblob": source.Bytes, "longblob": source.Bytes,
}

// Kind returns the kind of a column with the given data_type.
func Kind(dataType string) source.Kind { return cmp.Or(kinds[dataType], source.Other) }

// exactCollation matches the collations that compare bytes exactly. The other binary collations
// ignore trailing spaces.
var exactCollation = regexp.MustCompile(`_(nopad|0900)_bin$`)

// IsInexact reports whether a column belongs in source.Row.Inexact.
func IsInexact(kind source.Kind, collation string) bool {
	return kind != source.Bytes && !exactCollation.MatchString(collation)
}

// ServerIdentity returns an expression that identifies a server by its address and the second at
// which it started. UNIX_TIMESTAMP and Uptime are both taken at the start of the statement, so
// their difference never varies.
func ServerIdentity(isMariaDB bool) string {
	status := "performance_schema.global_status"
	if isMariaDB {
		status = "information_schema.global_status"
	}
	return fmt.Sprintf("CONCAT_WS(' ', @@server_id, @@hostname, @@port, "+
		"(SELECT UNIX_TIMESTAMP() - variable_value FROM %s WHERE variable_name = 'Uptime'))", status)
}
