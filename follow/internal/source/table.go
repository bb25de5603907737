package source

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	validName = regexp.MustCompile(`^[a-z0-9_]{1,40}$`)
	tableName = regexp.MustCompile(`(?s)^(?:("(?:[^"]|"")+"|[^".]+)\.)?(.+)$`)
	quoted    = regexp.MustCompile(`(?s)^"(?:[^"]|"")+"$`)
)

// CheckName checks a follower's name, which starts those of its objects in the database.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("the Name %q is not 1 to 40 of a-z, 0-9 and '_'", name)
	}
	return nil
}

// A TableName has no Schema if the connection's default is meant.
type TableName struct{ Schema, Name string }

// ParseTable reads "table" or "schema.table". Each part is taken as it is spelt, or in double
// quotes.
func ParseTable(text string) TableName {
	unquote := func(part string) string {
		if !quoted.MatchString(part) {
			return part
		}
		return strings.ReplaceAll(part[1:len(part)-1], `""`, `"`)
	}
	parts := tableName.FindStringSubmatch(text)
	if parts == nil {
		return TableName{}
	}
	return TableName{unquote(parts[1]), unquote(parts[2])}
}

// Quoted returns t for SQL, given the quoting of one name.
func (t TableName) Quoted(quote func(string) string) string {
	if t.Schema == "" {
		return quote(t.Name)
	}
	return quote(t.Schema) + "." + quote(t.Name)
}

func (t TableName) String() string { return t.Quoted(func(name string) string { return name }) }

// A Table is one that rules follow.
type Table struct {
	TableName
	Keys []KeyColumn // those that rules are known to read
}

// Names returns the names of tables, in order.
func Names(tables []Table) []TableName {
	names := make([]TableName, len(tables))
	for i, t := range tables {
		names[i] = t.TableName
	}
	return names
}

// A KeyColumn is read into a key, or into a field of one.
type KeyColumn struct {
	Name   string
	Kind   Kind
	GoType string
}

// A Kind is a class of columns' types, or of Go's.
type Kind string

// The kinds.
const (
	Integer Kind = "integer"
	Decimal Kind = "decimal"
	Text    Kind = "text"
	UUID    Kind = "uuid"
	Bytes   Kind = "bytes"
	Bool    Kind = "bool"
	Date    Kind = "date"
	Other   Kind = "other"
)

// Fits reports whether a column of some kind spells each key in one way, which c can read.
func (c KeyColumn) Fits(column Kind) bool {
	switch c.Kind {
	case Integer:
		return column == Integer || column == Decimal
	case Text:
		return column == Text || column == Integer || column == UUID || column == Date
	case UUID:
		return column == UUID || column == Bytes || column == Text
	}
	return column == Bool || column == Integer
}

// A SetupError is a fault in a database's set-up, which waiting will not mend.
type SetupError struct{ Cause, SQL string }

func (e *SetupError) Error() string {
	if e.SQL == "" {
		return e.Cause
	}
	return e.Cause + ". To mend it, run: " + e.SQL
}

// IsSetup reports whether err is a SetupError, or wraps one.
func IsSetup(err error) bool {
	_, is := errors.AsType[*SetupError](err)
	return is
}

// WithoutSQL returns a SetupError with its cause alone, and any other error as it is.
func WithoutSQL(err error) error {
	if setup, ok := errors.AsType[*SetupError](err); ok {
		return &SetupError{Cause: setup.Cause}
	}
	return err
}

// NewSetupError returns a SetupError.
func NewSetupError(sql, format string, args ...any) error {
	return &SetupError{fmt.Sprintf(format, args...), sql}
}
