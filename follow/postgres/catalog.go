package postgres

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
)

// A table is what the catalogue says about a followed table. The exported fields are decoded from
// the result of tableQuery.
type table struct {
	pgsql.Table
	Signature string                        // Signature is the JSON that Columns and Members are decoded from.
	Details   []details                     // Details is in the same order as Members.
	Inputs    []struct{ Column, Of string } // Inputs pairs each generated column, Of, with those it reads.
	Columns   []source.Column
	Members   []member

	name          source.TableName
	publication   string
	serverVersion int // serverVersion is the server's server_version_num.
}

// A member is a followed table itself, or one of its partitions or inheritance children.
type member struct {
	OID      uint32
	Name     string   // Name is qualified and quoted.
	Kind     string   // Kind is the relkind: "r" for an ordinary table, "p" for a partitioned one.
	Logged   bool     // Logged is false for an unlogged or temporary table.
	Full     bool     // Full means REPLICA IDENTITY FULL.
	Identity []string // Identity lists the columns of the replica identity's index.

	// From version 18 on, either of these generated columns makes updates fail under Full.
	Virtual bool // Virtual means that the member has a virtual column.
	Unsent  bool // Unsent means that it has a stored one that the publication leaves out.

	Line      []uint32 // Line has the member and its ancestors. Changes may arrive under any of them.
	Published []string // Published has the versions of the catalogue rows that publish the member.
	Narrowed  []string // Narrowed names the tables in Line that have a row filter or a column list.

	details
}

// details are the facts about a member that decide which fix an error suggests. They are not in the
// table signature, so a change in them clears no cache.
type details struct {
	HasKey     bool   // HasKey means that a primary key could be the replica identity.
	Listed     bool   // Listed means that the publication names the member itself.
	ColumnList string // ColumnList names a publication that has a column list for it, if any does.
	FullFault  string // FullFault says why REPLICA IDENTITY FULL makes updates fail, if it does.
}

// tableCTEs defines "line", which pairs each member with itself and with each table that it is a
// partition of, and "publication", which is the follower's publication ($2).
const tableCTEs = `, line AS (
	SELECT oid AS member, oid FROM member
	UNION SELECT line.member, inhparent FROM line JOIN pg_class c ON c.oid = line.oid AND c.relispartition
		JOIN pg_inherits ON inhrelid = c.oid
), publication AS (
	SELECT oid, xmin, puballtables, to_jsonb(p) ->> 'pubgencols' AS gencols FROM pg_publication p WHERE pubname = $2::text::name)`

// tableSignature is the main part of a table signature: the text whose change makes the follower
// clear the table's caches. 'File' is there because it changes when the rows are rewritten or
// truncated. Redis stores a digest of the output, so the output must never change.
const tableSignature = `json_build_object('Columns', ` + pgsql.Columns + `, 'Members', (
	SELECT json_agg(json_build_object(
		'OID', c.oid::int8, 'Name', format('%I.%I', n.nspname, c.relname), 'Kind', c.relkind, 'Logged', c.relpersistence = 'p',
		'File', c.relfilenode::int8, 'Full', c.relreplident = 'f',
		'Identity', ARRAY(
			SELECT attname FROM pg_index i JOIN pg_attribute ON attrelid = c.oid AND attnum = ANY (i.indkey[0:i.indnkeyatts - 1])
			WHERE indrelid = c.oid AND indimmediate AND indisvalid
				AND (c.relreplident = 'd' AND indisprimary OR c.relreplident = 'i' AND indisreplident) ORDER BY 1),
		'Virtual', EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped AND attgenerated = 'v'),
		'Unsent', EXISTS (
			SELECT FROM pg_attribute, publication WHERE attrelid = c.oid AND NOT attisdropped AND attgenerated = 's' AND gencols = 'n'),
		'Line', own.line::int8[],
		'Published', ARRAY(
			SELECT p.xmin::text FROM publication p WHERE puballtables
			UNION SELECT p.xmin || ' ' || r.oid FROM publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
				WHERE prrelid = ANY (own.line)
			/* schemas */ ORDER BY 1),
		'Narrowed', ARRAY(
			SELECT prrelid::regclass::text FROM publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
			WHERE prrelid = ANY (own.line) AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)
	) ORDER BY c.oid)
	FROM (SELECT member, array_agg(oid ORDER BY oid) AS line FROM line GROUP BY member) own
	JOIN pg_class c ON c.oid = own.member JOIN pg_namespace n ON n.oid = c.relnamespace))`

// generatedInputs is an expression for table.Inputs. It searches the parse tree of each
// generated column, because pg_depend differs between versions.
const generatedInputs = `(
	SELECT json_agg(DISTINCT jsonb_build_object('Column', a.attname, 'Of', g.attname))
	FROM member JOIN pg_attrdef ON adrelid = member.oid
	JOIN pg_attribute g ON g.attrelid = adrelid AND g.attnum = adnum AND g.attgenerated <> ''
	JOIN pg_attribute a ON a.attrelid = adrelid AND strpos(adbin::text, ':varattno ' || a.attnum || ' ') > 0)`

var tableQuery = pgsql.TablesQuery(tableCTEs, `
	'Signature', (`+tableSignature+`)::text,
	'Inputs', `+generatedInputs+`,
	'Details', (
		SELECT json_agg(json_build_object(
			'HasKey', `+hasKey+`,
			'Listed', (SELECT true FROM publication p JOIN pg_publication_rel ON prpubid = p.oid WHERE prrelid = c.oid),
			'ColumnList', `+columnList+`,
			'FullFault', `+fullFault("$2::text::name")+`
		) ORDER BY c.oid)
		FROM (SELECT member, array_agg(oid) AS line FROM line GROUP BY member) own
		JOIN pg_class c ON c.oid = own.member)`)

// tableQuery15 is tableQuery for version 15 and later, which can publish a whole schema.
var tableQuery15 = strings.Replace(tableQuery, "/* schemas */", `UNION SELECT p.xmin || ' ' || s.oid FROM publication p
	JOIN pg_publication_namespace s ON s.pnpubid = p.oid JOIN pg_class k ON k.relnamespace = s.pnnspid WHERE k.oid = ANY (own.line)`, 1)

// A catalog describes the followed tables at one moment, in the order of Plan.Tables and with nil
// for a missing table. It is immutable once Barrier has shared it with the decoder.
type catalog []*table

// tablesOf returns the indexes of the tables that a relation's rows affect.
func (c catalog) tablesOf(oid uint32) (indexes []int) {
	for i, t := range c {
		if t != nil && slices.ContainsFunc(t.Members, func(m member) bool { return slices.Contains(m.Line, oid) }) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// tablesArgument returns the names of the followed tables, as the argument of a query.
func (db *database) tablesArgument() string { return pgsql.TablesArgument(source.Names(db.Tables)) }

// readCatalog checks the server again, and then describes and checks every followed table.
func (c *controlConn) readCatalog(ctx context.Context) (tables catalog, states []source.TableState, _ error) {
	if err := c.checkStillPrimary(ctx); err != nil {
		return nil, nil, err
	}
	if err := c.checkServer(ctx); err != nil {
		return nil, nil, err
	}

	query := tableQuery
	if c.server.Version >= 150000 {
		query = tableQuery15
	}
	if err := c.queryRow(ctx, query, []any{c.tablesArgument(), c.Name}, &tables); err != nil {
		return nil, nil, err
	}

	states = make([]source.TableState, len(tables))
	for i, want := range c.Tables {
		t := tables[i]
		if t == nil {
			states[i].Err = pgsql.Dialect.Missing(want.TableName, setupSQL(c.Name, want.TableName))
			continue
		}
		t.name = want.TableName
		t.publication = c.Name
		t.serverVersion = c.server.Version
		if err := json.Unmarshal([]byte(t.Signature), t); err != nil {
			return nil, nil, err
		}
		for j := range t.Members {
			t.Members[j].details = t.Details[j]
		}

		states[i] = source.TableState{Signature: t.Signature + t.Definitions, Err: t.firstFault(t.memberFault)}
		for _, key := range want.Keys {
			states[i].KeyErrs = append(states[i].KeyErrs, t.checkKey(key))
		}
		c.warnOfKeylessRoot(i, t)
	}
	return tables, states, nil
}

// logsOld reports whether every member logs the old values of a column.
func (t *table) logsOld(column string) bool {
	return !slices.ContainsFunc(t.Members, func(m member) bool { return m.omitsOld(column) })
}

// omitsOld reports whether m has rows of its own, and does not log the old values of a column.
func (m *member) omitsOld(column string) bool {
	return m.Kind == "r" && !m.Full && !slices.Contains(m.Identity, column)
}

func (t *table) has(column string) bool {
	return slices.ContainsFunc(t.Columns, func(c source.Column) bool { return c.Name == column })
}
