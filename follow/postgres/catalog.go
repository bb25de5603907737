package postgres

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
)

// A table is what the catalogue says of one that rules follow. Its JSON is its signature.
type table struct {
	Columns []source.Column
	Members []member // itself, its partitions and its children

	name        source.TableName
	publication string
	version     int // This is the server's.
	inexact     []string
	inputs      []input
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

	details
}

// details are what decides how a member is mended. A change in them clears no cache.
type details struct {
	HasKey     bool   // It has a primary key that can be its replica identity.
	Listed     bool   // The follower's publication names it, and not only its root or schema.
	ColumnList string // This is a publication that has a list of columns for it, if any does.
	FullFault  string // This is why REPLICA IDENTITY FULL makes its updates fail, if it does.
}

// An input is a column that a generated column is computed from.
type input struct{ Column, Of string }

// A description is the result of tableDescription.
type description struct {
	Signature string
	Details   []details
	Inputs    []input
}

const tableCTEs = `, line AS (
	SELECT oid AS member, oid FROM member
	UNION SELECT line.member, inhparent FROM line JOIN pg_class c ON c.oid = line.oid AND c.relispartition JOIN pg_inherits ON inhrelid = c.oid
), publication AS (SELECT oid, xmin, puballtables, to_jsonb(p) ->> 'pubgencols' AS gencols FROM pg_publication p WHERE pubname = $2::text::name)`

// tableSignature is stored in Redis as a digest, so its output must never change.
const tableSignature = `json_build_object('Columns', ` + pgsql.Columns + `, 'Members', (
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

// generatedInputs searches each expression's tree, since pg_depend differs between versions.
const generatedInputs = `(
	SELECT json_agg(DISTINCT jsonb_build_object('Column', a.attname, 'Of', g.attname))
	FROM member JOIN pg_attrdef ON adrelid = member.oid
	JOIN pg_attribute g ON g.attrelid = adrelid AND g.attnum = adnum AND g.attgenerated <> ''
	JOIN pg_attribute a ON a.attrelid = adrelid AND strpos(adbin::text, ':varattno ' || a.attnum || ' ') > 0)`

var tableDescription = `json_build_object(
	'Signature', (` + tableSignature + `)::text,
	'Inputs', ` + generatedInputs + `,
	'Details', (
		SELECT json_agg(json_build_object(
			'HasKey', ` + hasKey + `,
			'Listed', (SELECT true FROM publication p JOIN pg_publication_rel ON prpubid = p.oid WHERE prrelid = c.oid),
			'ColumnList', ` + columnList + `,
			'FullFault', ` + fullFault("$2::text::name") + `
		) ORDER BY c.oid)
		FROM (SELECT member, array_agg(oid) AS line FROM line GROUP BY member) own
		JOIN pg_class c ON c.oid = own.member))`

var tableQuery = pgsql.TablesQuery(tableCTEs, tableDescription)

// tableQuery15 is for servers that can publish a whole schema.
var tableQuery15 = strings.Replace(tableQuery, "/* schemas */", `UNION SELECT p.xmin || ' ' || s.oid FROM publication p
	JOIN pg_publication_namespace s ON s.pnpubid = p.oid JOIN pg_class k ON k.relnamespace = s.pnnspid WHERE k.oid = ANY (own.line)`, 1)

// A catalog is all the tables at one time. It does not change.
type catalog struct {
	tables []*table // as in the Plan; nil for one that does not exist
	states []source.TableState
	byOID  map[uint32][]int
}

func (c *control) readCatalog(ctx context.Context) (*catalog, error) {
	if err := c.checkStillPrimary(ctx); err != nil {
		return nil, err
	}
	if err := c.checkServer(ctx); err != nil {
		return nil, err
	}
	query := tableQuery
	if c.version >= 150000 {
		query = tableQuery15
	}
	var result string
	if err := c.scan(ctx, query, []any{pgsql.TablesArgument(source.Names(c.Tables)), c.Name}, &result); err != nil {
		return nil, err
	}
	found, err := pgsql.ParseTables(result)
	if err != nil {
		return nil, err
	}
	all := &catalog{
		tables: make([]*table, len(found)),
		states: make([]source.TableState, len(found)),
		byOID:  make(map[uint32][]int),
	}
	for i, want := range c.Tables {
		state := &all.states[i]
		if found[i].Description == "" {
			state.Err = pgsql.Dialect.Missing(want.TableName, setupSQL(c.Name, want.TableName))
			continue
		}
		t := &table{name: want.TableName, publication: c.Name, version: c.version}
		if state.Signature, err = t.parse(found[i]); err != nil {
			return nil, err
		}
		state.Err = t.check()
		for _, key := range want.Keys {
			state.KeyErrs = append(state.KeyErrs, t.checkKey(key))
		}
		all.add(i, t)
		c.warnOfKeylessRoot(i, t)
	}
	return all, nil
}

// parse fills t in, and returns its signature.
func (t *table) parse(found pgsql.Table) (signature string, err error) {
	var d description
	if err := json.Unmarshal([]byte(found.Description), &d); err != nil {
		return "", err
	}
	if err := json.Unmarshal([]byte(d.Signature), t); err != nil {
		return "", err
	}
	for i := range t.Members {
		t.Members[i].details = d.Details[i]
	}
	t.inexact = found.Inexact
	t.inputs = d.Inputs
	return d.Signature + found.Definitions, nil
}

func (c *catalog) add(index int, t *table) {
	c.tables[index] = t
	for _, m := range t.Members {
		for _, oid := range m.Line {
			if !slices.Contains(c.byOID[oid], index) {
				c.byOID[oid] = append(c.byOID[oid], index)
			}
		}
	}
}

// logsOld reports whether every change says what a column was before.
func (t *table) logsOld(column string) bool {
	return !slices.ContainsFunc(t.Members, func(m member) bool { return m.hides(column) })
}

func (m *member) hides(column string) bool {
	return m.Kind == "r" && !m.Full && !slices.Contains(m.Identity, column)
}
