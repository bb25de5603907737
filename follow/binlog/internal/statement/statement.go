// Package statement finds what a statement that the binary log holds as text may have changed.
//
// It is not a parser of SQL. It knows the statements that change no row, and those that change only
// tables which they name. Any other statement is Unknown, and may have changed every table.
package statement

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/corral/corral/follow/internal/source"
)

// A Kind is a class of statements.
type Kind int

// These are the kinds of statement.
const (
	Unknown     Kind = iota // Unknown may change any row, through a view, a trigger or a function.
	Harmless                // Harmless changes neither rows nor tables.
	Begin                   // Begin starts a transaction.
	End                     // End commits a transaction, or rolls back what can be rolled back.
	EndXA                   // EndXA comes just before an XA transaction is prepared.
	CommitXA                // CommitXA commits a prepared transaction.
	RollbackXA              // RollbackXA rolls back a prepared transaction.
	CreateTable             // CreateTable changes no table that exists.
	ChangeTable             // ChangeTable alters, empties, renames, replaces or drops tables.
)

// A Statement is the result of Parse.
type Statement struct {
	Kind Kind
	// XID identifies the transaction of an XA statement, as "x'gtrid',x'bqual',format".
	XID string
	// Tables has every name in a CreateTable or a ChangeTable that may be a table's. An empty Name
	// stands for all the tables of its Schema.
	Tables []source.TableName
}

var (
	tableObjects  = []string{"TABLE", "TABLES", "INDEX", "SEQUENCE"}
	schemaObjects = []string{"DATABASE", "SCHEMA"}
	// otherObjects hold no rows.
	otherObjects = []string{
		"TEMPORARY", "VIEW", "TRIGGER", "PROCEDURE", "FUNCTION", "PACKAGE", "LIBRARY", "EVENT",
		"USER", "ROLE", "SERVER", "INSTANCE", "TABLESPACE",
	}
	allObjects = slices.Concat(tableObjects, schemaObjects, otherObjects)
)

// Parse classifies a statement whose writer had the given default schema.
func Parse(text, schema string, isMariaDB bool) Statement {
	if text == "BEGIN" { // MySQL logs this for every transaction, so it is worth a short cut.
		return Statement{Kind: Begin}
	}
	if !isMariaDB { // MySQL takes MariaDB's executable comments for plain ones.
		text = strings.ReplaceAll(text, "/*M!", "/*")
	}
	return parse(&scanner{text}, schema)
}

func parse(s *scanner, schema string) Statement {
	switch verb := s.next().keyword; verb {
	case "COMMIT":
		return Statement{Kind: End}
	case "ROLLBACK":
		return Statement{Kind: either(s.peek().text == "", End, Harmless)} // It may end at a savepoint.
	case "XA":
		return parseXA(s)
	case "SAVEPOINT", "RELEASE", "GRANT", "REVOKE", "FLUSH", "OPTIMIZE":
		return Statement{Kind: Harmless}
	case "ANALYZE": // MariaDB's ANALYZE UPDATE runs the update.
		isOfTables := slices.Contains(tableObjects, s.next().keyword)
		return Statement{Kind: either(isOfTables, Harmless, Unknown)}
	case "SET":
		return parseSet(s, schema)
	case "INSERT", "DELETE":
		return Statement{Kind: either(isOfRDS(s), Harmless, Unknown)}
	case "TRUNCATE", "REPAIR":
		return withTables(ChangeTable, s, schema)
	case "CREATE", "ALTER", "DROP", "RENAME":
		return parseDefinition(verb, s, schema)
	}
	return Statement{Kind: Unknown}
}

func either(condition bool, ifTrue, ifFalse Kind) Kind {
	if condition {
		return ifTrue
	}
	return ifFalse
}

// parseXA relies on the server, which logs every identifier in one form, in hexadecimal.
func parseXA(s *scanner) Statement {
	kinds := map[string]Kind{"START": Begin, "END": EndXA, "COMMIT": CommitXA, "ROLLBACK": RollbackXA}
	kind := kinds[s.next().keyword]
	return Statement{Kind: kind, XID: strings.ToLower(strings.TrimSpace(s.rest))}
}

func parseSet(s *scanner, schema string) Statement {
	switch s.next().keyword {
	case "PASSWORD", "DEFAULT": // The second is SET DEFAULT ROLE.
		return Statement{Kind: Harmless}
	case "STATEMENT": // MariaDB's SET STATEMENT gives settings to the statement that follows FOR.
		s.skipTo("FOR")
		return parse(s, schema)
	}
	return Statement{Kind: Unknown}
}

// isOfRDS reports whether a write is to one of Amazon RDS's own tables. RDS logs such a write as
// text every few minutes, whatever the log's format.
func isOfRDS(s *scanner) bool {
	s.next() // This is INTO or FROM.
	return s.next().name == "mysql" && s.next().text == "." && strings.HasPrefix(s.next().name, "rds_")
}

// parseDefinition handles what follows CREATE, ALTER, DROP or RENAME.
func parseDefinition(verb string, s *scanner, schema string) Statement {
	onlyCreates := verb == "CREATE" && s.peek().keyword != "OR" // The other form is CREATE OR REPLACE.
	object := s.skipTo(allObjects...)

	// The query of CREATE TABLE ... SELECT may call a function that writes.
	if (object == "TABLE" || object == "TEMPORARY") && hasQuery(*s) {
		return Statement{Kind: Unknown}
	}

	switch {
	case object == "":
		return Statement{Kind: Unknown}
	case slices.Contains(tableObjects, object):
		return withTables(either(onlyCreates && object != "INDEX", CreateTable, ChangeTable), s, schema)
	case slices.Contains(otherObjects, object) || onlyCreates || verb == "ALTER":
		return Statement{Kind: Harmless}
	}

	dropped := withTables(ChangeTable, s, "")
	for i, name := range dropped.Tables {
		dropped.Tables[i] = source.TableName{Schema: name.Name}
	}
	return dropped
}

// hasQuery reports whether the rest of a text has a query. The VALUES of a partition are not one.
func hasQuery(s scanner) bool {
	for s.skipTo("SELECT", "VALUES") != "" {
		if next := s.peek().keyword; next != "LESS" && next != "IN" {
			return true
		}
	}
	return false
}

// withTables returns a statement with all the names in the rest of the text. The names of columns
// and keywords are among them, since an extra name only clears a cache needlessly.
func withTables(kind Kind, s *scanner, schema string) Statement {
	// The text is in the writer's character set. In some, a character can end in a quote's byte.
	if !utf8.ValidString(s.rest) {
		return Statement{Kind: Unknown}
	}

	statement := Statement{Kind: kind}
	var previous token
	for t := s.next(); t.text != ""; t = s.next() {
		name := source.TableName{Schema: schema, Name: t.name}
		// MariaDB accepts ".users" for a table in the default schema.
		if t.name != "" && t.keyword != "TABLE" && s.peek().text == "." {
			s.next()
			name = source.TableName{Schema: t.name, Name: s.next().name}
		}
		if name.Name != "" && previous.keyword != "REFERENCES" {
			statement.Tables = append(statement.Tables, name)
		}
		previous = t
	}
	return statement
}
