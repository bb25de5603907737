package postgres

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/corral/corral/follow/internal/pgsql"
	"github.com/corral/corral/follow/internal/source"
)

var standbyName = regexp.MustCompile(`"(?:[^"]|"")*"|[^\s,()]+`)

// checkServer checks the server's settings and the publication's, which a reload or an ALTER can
// change under a running stream.
func (c *control) checkServer(ctx context.Context) error {
	const query = `SELECT current_setting('wal_level'), current_setting('synchronous_standby_names'),
		current_setting('application_name'),
		(SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate FROM pg_publication WHERE pubname = $1::text::name)`
	var level, standbys, me string
	var publishesAll *bool
	if err := c.scan(ctx, query, []any{c.Name}, &level, &standbys, &me, &publishesAll); err != nil {
		return err
	}
	if level != "logical" {
		return source.NewSetupError("ALTER SYSTEM SET wal_level = logical;",
			"wal_level is %s, and must be logical, which takes a restart", level)
	}
	for _, name := range standbyName.FindAllString(standbys, -1) {
		name = source.ParseTable(name).String()
		if name == "*" || strings.EqualFold(name, me) {
			// No SQL is offered, because a wrong name there would make every commit wait.
			return source.NewSetupError("", "synchronous_standby_names has %s, so the follower would pass for a replica, "+
				"and release commits that none has: list the replicas there by name", name)
		}
	}
	switch {
	case publishesAll == nil:
		return source.NewSetupError(setupSQL(c.Name, source.Names(c.Tables)...), "publication %s does not exist", pgsql.Name(c.Name))
	case !*publishesAll:
		return c.reportMissingKinds(ctx)
	}
	return nil
}

// reportUsedUp returns the error for a limit of the server's. Its SQL goes by the present value,
// because a lower one can keep the server from starting.
func (c *control) reportUsedUp(ctx context.Context, setting string) error {
	var limit int
	if err := c.scan(ctx, "SELECT current_setting($1)::int", []any{setting}, &limit); err != nil {
		return err
	}
	return source.NewSetupError(fmt.Sprintf("ALTER SYSTEM SET %s = %d;", setting, limit+10),
		"%s is used up, and raising it takes a restart, on any standbys first", setting)
}

// unfitTableQuery finds a table of publication $1 whose updates might fail if those were published.
var unfitTableQuery = `SELECT coalesce(min(c.oid::regclass::text), '')
	FROM pg_publication p, pg_class c, LATERAL (SELECT ` + partitionLine("c.oid") + ` AS line) own
	WHERE pubname = $1::text::name AND relkind = 'r' AND relpersistence = 'p' AND c.oid >= 16384
		AND ` + publishes + ` AND (
			CASE relreplident WHEN 'f' THEN ` + fullFault("''") + ` IS NOT NULL ELSE NOT ` + identifiedByKey + ` END
			OR EXISTS (SELECT FROM pg_publication_rel r WHERE prpubid = p.oid AND prrelid = ANY (own.line)
				AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)
			OR to_jsonb(p) ->> 'pubgencols' = 'n' AND EXISTS (
				SELECT FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped AND attgenerated <> ''))`

// reportMissingKinds returns the error for a publication that leaves out some kinds of change.
func (c *control) reportMissingKinds(ctx context.Context) error {
	var unfit string
	if err := c.scan(ctx, unfitTableQuery, []any{c.Name}, &unfit); err != nil {
		return err
	}
	name := pgsql.Name(c.Name)
	if unfit != "" {
		return source.NewSetupError("", "publication %s leaves out some kinds of change, and adding them could make "+
			"the updates of table %s fail: give the follower a Name, and so a publication, of its own", name, unfit)
	}
	return source.NewSetupError(gently("ALTER PUBLICATION "+name+" SET (publish = 'insert, update, delete, truncate');"),
		"publication %s leaves out some kinds of change", name)
}
