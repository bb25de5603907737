package outbox

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/follow/internal/source"
)

// A table is what the catalogue says of one.
type table struct {
	// The exported fields make up the signature. A leader compares that with its predecessor's,
	// which may be of another release, so a new exported field would clear every cache once.
	source.TableName // It has its schema.
	Columns          []source.Column
	Storage          []string // It differs once the rows are truncated or rewritten.
	Triggers         []trigger
	Members          []member  `json:",omitempty"` // On PostgreSQL only.
	Cascades         []cascade `json:",omitempty"` // On MySQL only.

	definitions string   // It is the field of that name in a pgsql.Table.
	rights      string   // It differs once a right on the table or on its schema is granted or revoked.
	indexed     []string // These columns are in an index or a foreign key.
	inexact     []string // It is for the field of that name in a feed.Row.
	virtual     []string // PostgreSQL does not compute these columns for a trigger.
	unfit       string   // It says why the table cannot have triggers, or for the outbox, be read.

	// These describe the table's triggers.
	fault         string   // It says why they do not work.
	recorded      []string // They record these columns.
	outdated      bool     // Commit 81049aa made them.
	comparesLarge bool
	definer       string   // It is empty if they have none, or if the account is gone.
	strayTriggers []string // Other tables have triggers with these names, which are this table's.
}

// A trigger is one of an outbox's, and is enabled.
type trigger struct {
	Name, Table string
	Version     string
	Body        string

	definer string
}

func (t *table) has(column string) bool {
	return slices.ContainsFunc(t.Columns, func(c source.Column) bool { return c.Name == column })
}

// column returns one that t has.
func (t *table) column(name string) source.Column {
	return t.Columns[slices.IndexFunc(t.Columns, func(c source.Column) bool { return c.Name == name })]
}

func (t *table) records(column string) bool { return slices.Contains(t.recorded, column) }

// signature differs if the table's rows may have changed without the outbox showing it.
func (t *table) signature(outbox *table) string {
	text, _ := json.Marshal(t) // Strings cannot fail to marshal.
	signature := fmt.Sprint(outbox.Storage, string(text)) + t.definitions
	if len(t.Triggers) > 0 && !t.outdated {
		// These triggers record nothing while they lack a right on the outbox.
		signature += outbox.rights
	}
	return signature
}

// layout names the table's list of columns. A trigger says which columns an update has changed by
// their places in the list that it was made for, and so it says which list that was.
func (t *table) layout() string {
	var parts []string
	for _, c := range t.Columns {
		parts = append(parts, c.Name, c.Type)
	}
	return digest(parts...)
}

// digest returns 12 hexadecimal digits. They are stored in the database, so they must not change.
func digest(parts ...string) string {
	return fmt.Sprintf("%012x", xxhash.Sum64(fmt.Appendf(nil, "%q", parts))>>16)
}

func virtualColumnError(t *table, column string) error {
	return source.NewSetupError("", "column %q of table %q is virtual, so a trigger cannot read it: compute it with follow.KeysFunc", column, t.TableName)
}
