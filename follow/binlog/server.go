package binlog

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/corral/corral/follow/internal/mysqlsql"
	"github.com/corral/corral/follow/internal/source"
)

var errReadOnly = errors.New("the server is read-only, so it may not be the primary")

// predatesBinaryLogStatus matches the versions of MySQL that lack SHOW BINARY LOG STATUS.
var predatesBinaryLogStatus = regexp.MustCompile(`^(5|8\.[01])\.`)

// A serverInfo has the facts about a server that do not change while a connection lasts.
type serverInfo struct {
	identity    string // identity changes with a restart or a failover. Either may lose commits.
	user        string
	isMariaDB   bool
	isEncrypted bool   // The control connection uses TLS.
	ignoresCase bool   // The server ignores the case of table names.
	logsApplied bool   // As a replica, the server would log the changes that it applies.
	logStatus   string // logStatus is the statement that shows where the log ends.
}

func (c *controlConn) identifyServer(ctx context.Context) error {
	row, err := c.queryRow(ctx, 3, "SELECT VERSION(), CURRENT_USER(), @@lower_case_table_names")
	if err != nil {
		return err
	}
	c.server = serverInfo{
		user:        row[1],
		isMariaDB:   strings.Contains(row[0], "MariaDB"),
		ignoresCase: row[2] != "0",
		logStatus:   "SHOW BINARY LOG STATUS",
	}
	if c.server.isMariaDB || predatesBinaryLogStatus.MatchString(row[0]) {
		c.server.logStatus = "SHOW MASTER STATUS"
	}

	status, err := c.showStatus(ctx, "Ssl_cipher")
	if err != nil {
		return err
	}
	c.server.isEncrypted = status["Ssl_cipher"] != ""
	settings, err := c.show(ctx, "SHOW GLOBAL VARIABLES WHERE variable_name IN ('log_replica_updates', 'log_slave_updates')")
	if err != nil {
		return err
	}
	c.server.logsApplied = settings["log_replica_updates"] == "ON" || settings["log_slave_updates"] == "ON"
	c.server.identity, err = c.queryValue(ctx, c.server.identityQuery())
	return err
}

func (s *serverInfo) identityQuery() string { return "SELECT " + mysqlsql.ServerIdentity(s.isMariaDB) }

// key returns a table's name in the form in which the server compares it.
func (s *serverInfo) key(name source.TableName) source.TableName {
	if s.ignoresCase {
		return mysqlsql.Lower(name)
	}
	return name
}

// checkSettings returns an error if the server cannot be followed.
func (c *controlConn) checkSettings(ctx context.Context) error {
	// The server leaves out the variables that it lacks.
	settings, err := c.show(ctx, `SHOW GLOBAL VARIABLES WHERE variable_name IN (
		'read_only', 'innodb_read_only', 'log_bin', 'binlog_format', 'gtid_mode', 'wsrep_on',
		'binlog_optimize_thread_scheduling', 'binlog_storage_engine')`)
	switch {
	case err != nil:
		return err
	case settings["read_only"] != "OFF" || settings["innodb_read_only"] == "ON":
		return errReadOnly
	case settings["log_bin"] != "ON":
		return wrongSetting("", "the server writes no binary log: restart it with log_bin, which on RDS needs backups on")
	case settings["binlog_format"] != "ROW":
		return wrongSetting("SET GLOBAL binlog_format = 'ROW';",
			"binlog_format is "+settings["binlog_format"]+", which logs writes without their rows: set it to ROW")
	case !c.server.isMariaDB && settings["gtid_mode"] != "ON":
		return wrongSetting("", "gtid_mode is "+settings["gtid_mode"]+", so the follower cannot tell when a commit "+
			"becomes visible: set gtid_mode and enforce_gtid_consistency to ON")
	case settings["binlog_optimize_thread_scheduling"] == "OFF":
		return wrongSetting("", "binlog_optimize_thread_scheduling is OFF, so the follower cannot tell when a commit "+
			"becomes visible: restart the server with it ON")
	case settings["binlog_storage_engine"] != "":
		return wrongSetting("", "the follower cannot read a log that binlog_storage_engine keeps: restart the server without it")
	case c.server.logsApplied:
		return nil
	}

	replicates, err := c.isReplica(ctx)
	if err == nil && (replicates || settings["wsrep_on"] == "ON") {
		return wrongSetting("", "the server does not log the changes that it receives from other servers: "+
			"follow the primary, or restart this one with log_replica_updates (log_slave_updates on MariaDB)")
	}
	return err
}

func wrongSetting(sql, cause string) error {
	return source.NewSetupError(sql, "%s, or use follow/outbox", cause)
}

// isReplica reports whether the server applies another server's changes.
func (c *controlConn) isReplica(ctx context.Context) (bool, error) {
	if c.server.isMariaDB { // MariaDB's SHOW REPLICA STATUS needs a further privilege.
		status, err := c.showStatus(ctx, "Slaves_running")
		return status["Slaves_running"] != "0", err
	}
	channels, err := c.query(ctx, "SHOW REPLICA STATUS")
	if hasNumber(err, privilegeDenied) {
		return false, c.missingPrivilege("REPLICATION CLIENT")
	}
	const replicaSQLRunning = 11 // This is the index of a column.
	isRunning := func(channel []string) bool { return channel[replicaSQLRunning] == "Yes" }
	return slices.ContainsFunc(channels, isRunning), err
}

// unloggedChanges returns a text that changes whenever the server has applied another server's
// changes without logging them, as it may have while it was not the primary.
func (c *controlConn) unloggedChanges(ctx context.Context) (string, error) {
	switch {
	case c.server.logsApplied:
		return "", nil
	case c.server.isMariaDB:
		return c.queryValue(ctx, "SELECT @@global.gtid_slave_pos")
	}
	// MySQL counts such changes as purged. It also purges its own, which are left out here.
	return c.queryValue(ctx, "SELECT GTID_SUBTRACT(@@global.gtid_purged, CONCAT(@@server_uuid, ':1-9223372036854775806'))")
}

// A logStatus says where the log ends, and which schemas the server's filters let into it.
type logStatus struct {
	end             position
	logged, ignored []string // These are binlog_do_db and binlog_ignore_db.
}

func (c *controlConn) readLogStatus(ctx context.Context) (logStatus, error) {
	row, err := c.queryRow(ctx, 4, c.server.logStatus)
	if hasNumber(err, privilegeDenied) {
		return logStatus{}, c.missingPrivilege("REPLICATION CLIENT")
	} else if err != nil {
		return logStatus{}, err
	}
	split := func(list string) []string {
		if c.server.ignoresCase {
			list = strings.ToLower(list)
		}
		return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
	}
	end, err := parsePosition(row[0], row[1])
	return logStatus{end: end, logged: split(row[2]), ignored: split(row[3])}, err
}

// checkFilters returns an error if the server does not log the rows of a schema.
func (s *logStatus) checkFilters(schema string) error {
	switch {
	case len(s.logged) > 0 && !slices.Contains(s.logged, schema):
		return wrongSetting("", "binlog_do_db leaves database "+mysqlsql.Name(schema)+" out of the log: restart the server without it")
	case len(s.logged) == 0 && slices.Contains(s.ignored, schema):
		return wrongSetting("", "binlog_ignore_db leaves database "+mysqlsql.Name(schema)+" out of the log: restart the server without it")
	}
	return nil
}
