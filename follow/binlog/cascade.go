package binlog

import (
	"regexp"
	"slices"
	"strings"

	"github.com/corral/corral/follow/internal/source"
)

// A foreignKey is a foreign key through which a change of its parent changes its own table. Before
// MySQL 9.6, and on MariaDB, the log lacks the rows that change in that way.
type foreignKey struct {
	parent             source.TableName
	columns            []string // columns lists the referenced columns of parent.
	onDelete, onUpdate bool
}

// A cascade is a foreignKey that reaches a followed table, directly or through other tables.
type cascade struct {
	foreignKey
	planIndex int // planIndex is the followed table's index in the Plan.
}

const (
	quotedName = "`(?:[^`]|``)+`"
	nameList   = `\(((?:` + quotedName + `,? ?)+)\)`
)

var (
	anyName = regexp.MustCompile(quotedName)
	// constraint matches a foreign key in a table's definition. The definition is the only place
	// where MariaDB shows foreign keys to a user who has nothing but SELECT.
	constraint = regexp.MustCompile(`(?m)^  CONSTRAINT ` + quotedName + ` FOREIGN KEY ` + nameList +
		` REFERENCES (?:(` + quotedName + `)\.)?(` + quotedName + `) ` + nameList + `(.*)`)
	cascadesDelete = regexp.MustCompile(`ON DELETE (CASCADE|SET)`)
	cascadesUpdate = regexp.MustCompile(`ON UPDATE (CASCADE|SET)`)
)

func unquote(name string) string { return strings.ReplaceAll(name[1:len(name)-1], "``", "`") }

// parseForeignKeys returns the foreign keys that cascade, from the definition of a table in schema.
func parseForeignKeys(definition, schema string) (keys []foreignKey) {
	for _, match := range constraint.FindAllStringSubmatch(definition, -1) {
		parentSchema, parent := match[2], match[3]
		referenced, actions := match[4], match[5]
		key := foreignKey{
			parent:   source.TableName{Schema: schema, Name: unquote(parent)},
			onDelete: cascadesDelete.MatchString(actions),
			onUpdate: cascadesUpdate.MatchString(actions),
		}
		if parentSchema != "" {
			key.parent.Schema = unquote(parentSchema)
		}
		for _, column := range anyName.FindAllString(referenced, -1) {
			key.columns = append(key.columns, unquote(column))
		}
		if key.onDelete || key.onUpdate {
			keys = append(keys, key)
		}
	}
	return keys
}

// isFiredBy reports whether the update or the deletion of a row of parent may cascade.
func (k *foreignKey) isFiredBy(parent *table, before, after image) bool {
	// With system versioning, a deletion is logged as an update.
	if k.onDelete && (after == nil || parent.isVersioned) {
		return true
	}
	return k.onUpdate && after != nil && slices.ContainsFunc(k.columns, func(referenced string) bool {
		i := slices.IndexFunc(parent.columnNames, func(name string) bool { return strings.EqualFold(name, referenced) })
		return i < 0 || mayHaveChanged(i, before, after)
	})
}
