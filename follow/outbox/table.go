package outbox

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/follow/internal/source"
)

// A table is what the catalogue says about a followed table, or about one of the store's own.
type table struct {
	// The JSON of the exported fields is part of the table signature. A leader compares that with
	// its predecessor's, which may be of another release. So changing an exported field, here or in
	// trigger, member or cascade, would clear every cache once.
	source.TableName // TableName always has its schema.
	Columns          []source.Column
	Storage          []string // Storage changes when the rows are truncated or rewritten.
	Triggers         []trigger
	Members          []member  `json:",omitempty"` // Members is set only on PostgreSQL.
	Cascades         []cascade `json:",omitempty"` // Cascades is set only on MySQL and MariaDB.

	definitions   string   // definitions is pgsql.Table.Definitions.
	grantsVersion string   // grantsVersion changes with each GRANT or REVOKE on the table or its schema.
	indexed       []string // indexed lists the columns that are in an index or a foreign key.
	inexact       []string // inexact is the value for source.Row.Inexact.
	virtual       []string // virtual lists the columns that PostgreSQL does not compute for a trigger.
	unsupported   string   // unsupported says why the table cannot have triggers, or serve as the outbox.

	// These fields describe the table's triggers.
	fault         string   // fault says why the triggers do not work, or is empty.
	recorded      []string // recorded lists the columns whose values reach the outbox.
	legacy        bool     // legacy means that the triggers were made by the release at commit 81049aa.
	comparesLarge bool     // comparesLarge means that the triggers were made with Table.CompareLarge.
	definer       string   // definer is the MySQL account that the triggers run as, if it exists.
	strayTriggers []string // strayTriggers names the triggers that a rename took to another table.
}

// A trigger is an enabled trigger that fills the outbox.
type trigger struct {
	Name, Table string
	Version     string // Version changes when the trigger is replaced.
	Body        string // Body is the trigger's text on MySQL, and its arguments in hex on PostgreSQL.

	definer string
}

func (t *table) has(column string) bool {
	return slices.ContainsFunc(t.Columns, func(c source.Column) bool { return c.Name == column })
}

// column returns a column by name. The column must exist.
func (t *table) column(name string) source.Column {
	return t.Columns[slices.IndexFunc(t.Columns, func(c source.Column) bool { return c.Name == name })]
}

func (t *table) records(column string) bool { return slices.Contains(t.recorded, column) }

// signature returns the table signature: text that changes whenever the table's rows may have
// changed without the outbox showing it. The follower then clears the table's caches.
func (t *table) signature(outbox *table) string {
	text, _ := json.Marshal(t) // Strings cannot fail to marshal.
	signature := fmt.Sprint(outbox.Storage, string(text)) + t.definitions
	if len(t.Triggers) > 0 && !t.legacy {
		// The triggers record nothing while they lack a privilege on the outbox.
		signature += outbox.grantsVersion
	}
	return signature
}

// layout returns a digest of the table's list of columns. A trigger's change flags are positional,
// so the trigger also writes the layout that it was made for.
func (t *table) layout() string {
	var parts []string
	for _, c := range t.Columns {
		parts = append(parts, c.Name, c.Type)
	}
	return digest(parts...)
}

// digest hashes parts to 12 hexadecimal digits. The database stores them, so they must not change.
func digest(parts ...string) string {
	return fmt.Sprintf("%012x", xxhash.Sum64(fmt.Appendf(nil, "%q", parts))>>16)
}

func virtualColumnError(t *table, column string) error {
	return source.NewSetupError("",
		"column %q of table %q is virtual, so a trigger cannot read it: compute it with follow.KeysFunc", column, t.TableName)
}
