package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/corral/corral/internal/feed"
	"github.com/corral/corral/internal/pgsql"
)

var standbyName = regexp.MustCompile(`"(?:[^"]|"")*"|[^\s,()]+`)

// checkServer checks what a reload or an ALTER can change under a running stream.
func (c *control) checkServer(ctx context.Context) error {
	const query = `SELECT current_setting('synchronous_standby_names'), current_setting('application_name'),
		(SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate FROM pg_publication WHERE pubname = $1::text::name)`
	var standbys, me string
	var publishesAll *bool
	if err := c.scan(ctx, query, []any{c.Name}, &standbys, &me, &publishesAll); err != nil {
		return err
	}
	for _, name := range standbyName.FindAllString(standbys, -1) {
		if name = feed.ParseTable(name).String(); name == "*" || strings.EqualFold(name, me) {
			return feed.Wrong("ALTER SYSTEM SET synchronous_standby_names = 'your_replicas'; SELECT pg_reload_conf();",
				"synchronous_standby_names has %s, so the follower would pass for a replica, and release commits that none has", name)
		}
	}
	switch name := pgsql.Name(c.Name); {
	case publishesAll == nil:
		var tables []feed.TableName
		for _, t := range c.Tables {
			tables = append(tables, t.TableName)
		}
		return feed.Wrong(setupSQL(c.Name, tables...), "publication %s does not exist", name)
	case !*publishesAll:
		return feed.Wrong("ALTER PUBLICATION "+name+" SET (publish = 'insert, update, delete, truncate');", "publication %s leaves out some kinds of change", name)
	}
	return nil
}

// A table is what the catalogue says of one that rules follow. Its JSON is its signature.
type table struct {
	name        feed.TableName
	publication string
	Columns     []feed.Column
	Members     []member // itself, its partitions and its children
}

type member struct {
	OID       uint32
	Name      string // quoted
	Kind      string
	Logged    bool
	File      uint32 // it changes when the rows are rewritten or truncated
	Full      bool   // its replica identity is
	Identity  []string
	Virtual   bool     // it has such a column, so that Full makes its updates fail
	Unsent    bool     // it has a stored generated column that the publication leaves out, which from version 18 on does so too
	Line      []uint32 // itself and what it is a partition of, under any of which its changes may come
	Published []string // the versions of the catalogue's rows that publish it
	Narrowed  []string // the tables of Line that have a row filter or a list of columns
}

const tableCTEs = `, line AS (
	SELECT oid AS member, oid FROM member
	UNION SELECT line.member, inhparent FROM line JOIN pg_class c ON c.oid = line.oid AND c.relispartition JOIN pg_inherits ON inhrelid = c.oid
), publication AS (SELECT oid, xmin, puballtables, to_jsonb(p) ->> 'pubgencols' AS gencols FROM pg_publication p WHERE pubname = $2::text::name)`

const tableDescription = `json_build_object('Columns', ` + pgsql.Columns + `, 'Members', (
	SELECT json_agg(json_build_object(
		'OID', c.oid::int8, 'Name', format('%I.%I', n.nspname, c.relname), 'Kind', c.relkind, 'Logged', c.relpersistence = 'p',
		'File', c.relfilenode::int8, 'Full', c.relreplident = 'f',
		'Identity', ARRAY(
			SELECT attname FROM pg_index i JOIN pg_attribute ON attrelid = c.oid AND attnum = ANY (i.indkey[0:i.indnkeyatts - 1])
			WHERE indrelid = c.oid AND indimmediate AND indisvalid
				AND (c.relreplident = 'd' AND indisprimary OR c.relreplident = 'i' AND indisreplident) ORDER BY 1),
		'Virtual', EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped AND attgenerated = 'v'),
		'Unsent', EXISTS (SELECT FROM pg_attribute, publication WHERE attrelid = c.oid AND NOT attisdropped AND attgenerated = 's' AND gencols = 'n'),
		'Line', own.line::int8[],
		'Published', ARRAY(
			SELECT p.xmin::text FROM publication p WHERE puballtables
			UNION SELECT p.xmin || ' ' || r.oid FROM publication p JOIN pg_publication_rel r ON r.prpubid = p.oid WHERE prrelid = ANY (own.line)
			/* schemas */ ORDER BY 1),
		'Narrowed', ARRAY(
			SELECT prrelid::regclass::text FROM publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
			WHERE prrelid = ANY (own.line) AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)
	) ORDER BY c.oid)
	FROM (SELECT member, array_agg(oid ORDER BY oid) AS line FROM line GROUP BY member) own
	JOIN pg_class c ON c.oid = own.member JOIN pg_namespace n ON n.oid = c.relnamespace))`

var tableQuery = pgsql.TablesQuery(tableCTEs, tableDescription)

// tableQuery15 is for servers that can publish a whole schema.
var tableQuery15 = strings.Replace(tableQuery, "/* schemas */", `UNION SELECT p.xmin || ' ' || s.oid FROM publication p
	JOIN pg_publication_namespace s ON s.pnpubid = p.oid JOIN pg_class k ON k.relnamespace = s.pnnspid WHERE k.oid = ANY (own.line)`, 1)

// A catalog is all the tables at one time. It does not change.
type catalog struct {
	tables []*table // as in the Plan; nil for one that does not exist
	states []feed.TableState
	byOID  map[uint32][]int
}

func (c *control) readCatalog(ctx context.Context) (*catalog, error) {
	if err := c.checkServer(ctx); err != nil {
		return nil, err
	}
	query := tableQuery
	if c.version >= 150000 {
		query = tableQuery15
	}
	n := len(c.Tables)
	all := &catalog{tables: make([]*table, n), states: make([]feed.TableState, n), byOID: make(map[uint32][]int)}
	names := make([]feed.TableName, n)
	for i, want := range c.Tables {
		names[i] = want.TableName
	}
	var result string
	if err := c.scan(ctx, query, []any{pgsql.TablesArgument(names), c.Name}, &result); err != nil {
		return nil, err
	}
	found, err := pgsql.ParseTables(result)
	if err != nil {
		return nil, err
	}
	for i, want := range c.Tables {
		state, t := &all.states[i], &table{name: want.TableName, publication: c.Name}
		if found[i].Description == "" {
			state.Err = pgsql.Spelling.Missing(want.TableName, setupSQL(c.Name, want.TableName))
			continue
		}
		state.Signature = found[i].Description + found[i].Types
		if err := json.Unmarshal([]byte(found[i].Description), t); err != nil {
			return nil, err
		}
		all.tables[i] = t
		for _, key := range want.Keys {
			state.KeyErrs = append(state.KeyErrs, t.checkKey(key))
		}
		for _, m := range t.Members {
			state.Err = cmp.Or(state.Err, m.check(c.Name))
			for _, oid := range m.Line {
				if !slices.Contains(all.byOID[oid], i) {
					all.byOID[oid] = append(all.byOID[oid], i)
				}
			}
		}
	}
	return all, nil
}

func (t *table) checkKey(key feed.KeyColumn) error {
	column, err := pgsql.Spelling.Column(t.name, t.Columns, key)
	if err == nil && (column.Generated || !t.logsOld(key.Name)) {
		return t.lacks(key.Name)
	}
	return err
}

func (m *member) check(publication string) error {
	alter, full := "ALTER PUBLICATION "+pgsql.Name(publication), m.logWholeRows(publication)
	add, identified := alter+" ADD TABLE "+m.Name+";", m.Full || len(m.Identity) > 0
	switch {
	case m.Kind == "p": // its partitions have the rows
	case m.Kind != "r":
		return feed.Wrong("", "%s is a view or a foreign table, which has no changes of its own: name the tables under it", m.Name)
	case !m.Logged:
		return feed.Wrong("ALTER TABLE "+m.Name+" SET LOGGED; "+add, "table %s is unlogged", m.Name)
	case m.Virtual && (m.Full || !identified):
		return feed.Wrong("ALTER TABLE "+m.Name+" REPLICA IDENTITY DEFAULT;", "table %s has a virtual column, so it can be published and updated only with a primary key as its replica identity", m.Name)
	case len(m.Published) == 0:
		if !identified || m.Full && m.Unsent { // or the application's updates would fail
			add = full + " " + add
		}
		return feed.Wrong(add, "table %s is not in publication %s", m.Name, pgsql.Name(publication))
	case len(m.Narrowed) > 0:
		return feed.Wrong(fmt.Sprintf("%s DROP TABLE ONLY %s; %[1]s ADD TABLE ONLY %[2]s;", alter, m.Narrowed[0]),
			"publication %s has a row filter or a list of columns for table %s", pgsql.Name(publication), m.Name)
	case !identified:
		return feed.Wrong(full, "table %s has no replica identity, so its updates and deletes fail", m.Name)
	case m.Full && m.Unsent:
		return feed.Wrong(full, "table %s has a generated column that is not published, so its updates and deletes fail", m.Name)
	}
	return nil
}

// logWholeRows returns the SQL for that.
func (m *member) logWholeRows(publication string) (sql string) {
	if m.Unsent {
		sql = "ALTER PUBLICATION " + pgsql.Name(publication) + " SET (publish_generated_columns = stored); "
	}
	return sql + "ALTER TABLE " + m.Name + " REPLICA IDENTITY FULL;"
}

// logsOld reports whether every change says what a column was before.
func (t *table) logsOld(column string) bool {
	return !slices.ContainsFunc(t.Members, func(m member) bool { return m.hides(column) })
}

func (m *member) hides(column string) bool {
	return m.Kind == "r" && !m.Full && !slices.Contains(m.Identity, column)
}

// lacks returns why a row has no value for a column.
func (t *table) lacks(column string) error {
	table, name := t.name.Quoted(pgsql.Name), pgsql.Name(column)
	i := slices.IndexFunc(t.Columns, func(c feed.Column) bool { return c.Name == column })
	if i < 0 {
		return pgsql.Spelling.NoColumn(t.name, column)
	}
	if t.Columns[i].Generated {
		return feed.Wrong(fmt.Sprintf("ALTER TABLE %s ALTER COLUMN %s DROP EXPRESSION;", table, name),
			"column %s of table %s is generated, and so not in the stream: compute it with follow.KeysFunc, or make it an ordinary one", name, table)
	}
	var mends []string
	for _, m := range t.Members {
		if m.hides(column) && m.Virtual {
			return feed.Wrong("", "table %s has a virtual column, so it cannot log the old values of column %s: use follow/outbox", m.Name, name)
		} else if m.hides(column) {
			mends = append(mends, m.logWholeRows(t.publication))
		}
	}
	if len(mends) == 0 {
		return fmt.Errorf("a change of table %s came without column %s, which it had yet to have or to log", table, name)
	}
	return feed.Wrong(strings.Join(mends, " "), "the replica identity of table %s leaves out column %s, so its old values are not logged", table, name)
}
