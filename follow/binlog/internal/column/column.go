// Package column turns the values of a row event into the text that the server prints for them.
//
// By default a row event has only the storage types of its columns. Names, signs, character sets
// and labels come from the catalogue. The text must equal what follow/outbox records.
package column

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/google/uuid"

	"github.com/corral/corral/follow/internal/mysqlsql"
	"github.com/corral/corral/follow/internal/source"
)

// A Column is a column of a table. It is immutable.
type Column struct {
	source.Column
	charset   Charset
	isMariaDB bool
	unsigned  bool
	zerofill  bool
	length    int      // length is the first number in the type's parentheses, or 0.
	decimals  int      // decimals is the second number, or -1.
	labels    []string // labels has the members of an ENUM or a SET.
}

var typeParameters = regexp.MustCompile(`^\w+\((\d+)(?:,(\d+))?\)`)

// New returns a column from its row in information_schema.columns. charset is nil unless the column
// holds text.
func New(name, dataType, columnType string, charset Charset, isMariaDB bool) Column {
	c := Column{
		Column:    source.Column{Name: name, Type: dataType, Kind: mysqlsql.Kind(dataType)},
		charset:   charset,
		unsigned:  strings.Contains(columnType, " unsigned"),
		zerofill:  strings.HasSuffix(columnType, " zerofill"),
		decimals:  -1,
		isMariaDB: isMariaDB,
	}
	if match := typeParameters.FindStringSubmatch(columnType); match != nil {
		c.length, _ = strconv.Atoi(match[1])
		if match[2] != "" {
			c.decimals, _ = strconv.Atoi(match[2])
		}
	}
	if dataType == "enum" || dataType == "set" {
		c.labels = parseLabels(columnType)
	}
	return c
}

// loggedTypes has the type that a row event gives to each type of the catalogue.
var loggedTypes = map[string]byte{
	"tinyint": mysql.MYSQL_TYPE_TINY, "smallint": mysql.MYSQL_TYPE_SHORT, "mediumint": mysql.MYSQL_TYPE_INT24,
	"int": mysql.MYSQL_TYPE_LONG, "bigint": mysql.MYSQL_TYPE_LONGLONG, "bit": mysql.MYSQL_TYPE_BIT,
	"decimal": mysql.MYSQL_TYPE_NEWDECIMAL, "float": mysql.MYSQL_TYPE_FLOAT, "double": mysql.MYSQL_TYPE_DOUBLE,
	"year": mysql.MYSQL_TYPE_YEAR, "date": mysql.MYSQL_TYPE_DATE, "time": mysql.MYSQL_TYPE_TIME2,
	"datetime": mysql.MYSQL_TYPE_DATETIME2, "timestamp": mysql.MYSQL_TYPE_TIMESTAMP2,
	"char": mysql.MYSQL_TYPE_STRING, "binary": mysql.MYSQL_TYPE_STRING,
	"enum": mysql.MYSQL_TYPE_STRING, "set": mysql.MYSQL_TYPE_STRING,
	"uuid": mysql.MYSQL_TYPE_STRING, "inet4": mysql.MYSQL_TYPE_STRING, "inet6": mysql.MYSQL_TYPE_STRING,
	"varchar": mysql.MYSQL_TYPE_VARCHAR, "varbinary": mysql.MYSQL_TYPE_VARCHAR,
	"tinytext": mysql.MYSQL_TYPE_BLOB, "text": mysql.MYSQL_TYPE_BLOB,
	"mediumtext": mysql.MYSQL_TYPE_BLOB, "longtext": mysql.MYSQL_TYPE_BLOB,
	"tinyblob": mysql.MYSQL_TYPE_BLOB, "blob": mysql.MYSQL_TYPE_BLOB,
	"mediumblob": mysql.MYSQL_TYPE_BLOB, "longblob": mysql.MYSQL_TYPE_BLOB,
	"json": mysql.MYSQL_TYPE_JSON,
}

// oldTimeTypes has the types of tables from before MySQL 5.6 and MariaDB 10.1. A fraction of a
// second in such a column takes bytes that the row event does not announce.
var oldTimeTypes = map[string]byte{
	"time": mysql.MYSQL_TYPE_TIME, "datetime": mysql.MYSQL_TYPE_DATETIME, "timestamp": mysql.MYSQL_TYPE_TIMESTAMP,
}

// IsLoggedAs reports whether a row event's column of the given type can be c.
func (c *Column) IsLoggedAs(logged byte) bool {
	usual, isKnown := loggedTypes[c.Type]
	return !isKnown || logged == usual || c.length == 0 && logged == oldTimeTypes[c.Type]
}

// Text returns the text of a value that is not NULL, as package replication has decoded it without
// the event's optional metadata. It reports false if it cannot tell what the server would print.
func (c *Column) Text(value any) (string, bool) {
	switch v := value.(type) {
	case int8:
		return c.integer(int64(v), 8), true
	case int16:
		return c.integer(int64(v), 16), true
	case int32:
		if c.Type == "mediumint" {
			return c.integer(int64(v), 24), true
		}
		return c.integer(int64(v), 32), true
	case int64:
		return c.fromInt64(v)
	case int: // This is a YEAR.
		return fmt.Sprintf("%04d", v), c.length != 2
	case float32:
		return c.float(float64(v), floatDigits, floatWidth), !c.zerofill
	case float64:
		return c.float(v, shortestDigits, doubleWidth), !c.zerofill
	case string:
		return c.fromString(v)
	case []byte:
		return c.fromString(string(v))
	}
	return "", false // A partial update of JSON has only a difference in place of the value.
}

func (c *Column) integer(n int64, bits int) string {
	if c.unsigned {
		return strconv.FormatUint(uint64(n)<<(64-bits)>>(64-bits), 10)
	}
	return strconv.FormatInt(n, 10)
}

func (c *Column) fromInt64(n int64) (string, bool) {
	switch c.Type {
	case "enum":
		return c.enumLabel(n)
	case "set":
		return c.setLabels(uint64(n))
	case "bit":
		return strconv.FormatUint(uint64(n), 10), true
	}
	return c.integer(n, 64), true
}

func (c *Column) fromString(s string) (string, bool) {
	switch c.Type {
	case "decimal", "date", "time", "datetime", "timestamp":
		return s, true
	case "json":
		return spaceJSON(unescapeHTML.Replace(s)), s != ""
	case "binary":
		return `\x` + hex.EncodeToString(pad(s, c.length)), true
	case "uuid":
		return uuid.UUID(pad(s, 16)).String(), true
	case "inet4":
		return formatIPv4(pad(s, 4)), true
	case "inet6":
		return formatIPv6(pad(s, 16)), true
	}

	switch {
	case c.Kind == source.Bytes:
		return `\x` + hex.EncodeToString([]byte(s)), true
	case c.charset != nil:
		return c.charset(s)
	}
	return "", false
}

// pad restores the zero bytes that the log drops from the end of a value of fixed length.
func pad(s string, length int) []byte {
	padded := make([]byte, max(length, len(s)))
	copy(padded, s)
	return padded
}
