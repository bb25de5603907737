package outbox

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/corral/corral/internal/feed"
)

// ownDefiner is the account that triggers run as by default. A trigger fails every write once its
// definer is dropped, so that must not be the account of a person or of a migration.
const ownDefiner = "corral_outbox@localhost"

var globalGrant = regexp.MustCompile(`^GRANT (.+?) ON \*\.\* TO `)

// A mysqlUser is the account that SetupSQL is connected as.
type mysqlUser struct {
	account    string
	rights     []string // These are its global rights, with those of its roles.
	needsSuper bool     // The binary log is on, and only SUPER may make a trigger.
}

func (m *mysql) readUser(ctx context.Context, q querier) (u mysqlUser, err error) {
	const query = "SELECT current_user, @@log_bin AND NOT @@log_bin_trust_function_creators"
	if err := q.QueryRowContext(ctx, query).Scan(&u.account, &u.needsSuper); err != nil {
		return u, err
	}
	grants, err := collect(ctx, q, itself[string], "SHOW GRANTS")
	for _, grant := range grants {
		if match := globalGrant.FindStringSubmatch(grant); match != nil {
			for right := range strings.SplitSeq(match[1], ",") {
				u.rights = append(u.rights, strings.TrimSpace(right))
			}
		}
		if strings.Contains(grant, "WITH GRANT OPTION") {
			u.rights = append(u.rights, "GRANT OPTION")
		}
	}
	return u, err
}

// has reports whether u has any of rights.
func (u mysqlUser) has(rights ...string) bool {
	return slices.ContainsFunc(u.rights, func(right string) bool { return right == "ALL PRIVILEGES" || slices.Contains(rights, right) })
}

// whyNot returns why u cannot make triggers that run as definer, or "".
func (u mysqlUser) whyNot(definer string) string {
	maySetDefiner := u.has("SUPER", "SET USER", "SET_USER_ID", "SET_ANY_DEFINER")
	switch {
	case u.needsSuper && !u.has("SUPER"):
		return "the binary log is on, so making a trigger takes the SUPER right or log_bin_trust_function_creators=ON (error 1419)"
	case definer == ownDefiner && !(maySetDefiner && u.has("CREATE USER") && slices.Contains(u.rights, "GRANT OPTION")):
		return fmt.Sprintf("a trigger fails every write once the account that made it is dropped (error 1449), and this user cannot give "+
			"the triggers an account of their own: if %[1]s will never be dropped, set Definer to %[1]q in each outbox.Table", u.account)
	case definer != u.account && !maySetDefiner:
		return fmt.Sprintf("this user may not make triggers that run as %s", definer)
	}
	return ""
}

func (m *mysql) approve(ctx context.Context, q querier, plans []tablePlan) (approved []tablePlan, _ error) {
	user, err := m.readUser(ctx, q)
	if err != nil {
		return nil, err
	}
	for _, plan := range plans {
		// Triggers that run as this user already are no worse off for being replaced.
		if plan.definer == "" && plan.table.definer == user.account && user.whyNot(ownDefiner) != "" {
			plan.definer = user.account
		}
		if err := m.checkPlan(ctx, q, plan); err != nil {
			return nil, err
		}
		reason := user.whyNot(cmp.Or(plan.definer, ownDefiner))
		otherColumns := plan.listed && !slices.Equal(plan.columns, plan.inOrder(plan.recorded))
		switch {
		case reason == "":
			approved = append(approved, plan)
		case plan.fault != "" || otherColumns:
			return nil, feed.Wrong(m.script(plans), "the set-up needs an administrator, because %s", reason)
		}
		// Otherwise the table's triggers work, and a service that cannot improve them still starts.
	}
	return approved, nil
}

// checkPlan refuses triggers that the server would accept, and that would then fail every write.
func (m *mysql) checkPlan(ctx context.Context, q querier, plan tablePlan) error {
	if plan.definer != "" && !strings.Contains(plan.definer, "@") {
		return fmt.Errorf("the Definer %q is not written as user@host", plan.definer)
	}
	if gone, err := m.missingAccounts(ctx, q, []string{plan.definer}); err != nil {
		return err
	} else if len(gone) > 0 && plan.definer != "" && plan.definer != ownDefiner {
		return fmt.Errorf("the Definer %q does not exist", plan.definer)
	}
	if m.maria {
		return nil
	}
	const query = `SELECT engine FROM information_schema.tables
		WHERE table_schema = ? AND table_name = ? AND engine <> 'InnoDB' AND @@enforce_gtid_consistency = 'ON'`
	engines, err := collect(ctx, q, itself[string], query, plan.Schema, plan.Name)
	if len(engines) > 0 {
		return fmt.Errorf("table %q uses %s, and enforce_gtid_consistency would fail each write that also fills an InnoDB outbox: convert it to InnoDB", plan.TableName, engines[0])
	}
	return err
}

// script leaves out the triggers that are right already, because MySQL locks a table even for
// CREATE TRIGGER IF NOT EXISTS.
func (m *mysql) script(plans []tablePlan) string {
	var grants, triggers []string
	for _, plan := range plans {
		plan.definer = cmp.Or(plan.definer, ownDefiner)
		for _, g := range m.neededTriggers(plan.table) {
			statements := m.createTrigger(g, plan)
			triggers = append(triggers, statements...)
			if plan.definer == ownDefiner && (len(statements) > 0 || plan.table.definer == "") {
				// A right on the table alone would not follow it when it is renamed.
				grants = append(grants, "GRANT SELECT, TRIGGER ON "+backticks(g.on.Schema)+".* TO "+m.grantee(ownDefiner))
			}
		}
	}
	if len(triggers) > 0 && !m.maria {
		triggers = slices.Concat(
			[]string{"SET @corral_lock_wait = COALESCE(@corral_lock_wait, @@lock_wait_timeout), lock_wait_timeout = 1"},
			triggers,
			[]string{"SET lock_wait_timeout = @corral_lock_wait, @corral_lock_wait = NULL"})
	}
	return script(slices.Concat(m.createTables(), m.createDefiner(grants), triggers)...)
}

func (m *mysql) createTables() []string {
	const options = " ENGINE=InnoDB DEFAULT CHARSET=utf8mb4"
	id := "AUTO_INCREMENT"
	if m.maria { // There AUTO_INCREMENT locks the outbox until each writer's statement ends.
		id = "DEFAULT (UUID_SHORT() & 9223372036854775807)"
	}
	return []string{
		m.b.createLeader() + options,
		"INSERT IGNORE INTO " + m.b.leader() + " " + firstLease,
		"CREATE TABLE IF NOT EXISTS " + m.b.outbox() + " (id bigint " + id + " PRIMARY KEY, table_name varchar(255) NOT NULL, old_row longtext, new_row longtext)" + options,
	}
}

// createDefiner returns the statements that make ownDefiner, if any trigger needs grants for it.
func (m *mysql) createDefiner(grants []string) []string {
	if len(grants) == 0 {
		return nil
	}
	account := m.grantee(ownDefiner)
	password := " IDENTIFIED BY RANDOM PASSWORD" // A password policy refuses an account that has none.
	if m.maria {
		password = ""
	}
	slices.Sort(grants)
	return append([]string{
		"CREATE USER IF NOT EXISTS " + account + password + " ACCOUNT LOCK",
		"GRANT INSERT ON " + m.b.outbox() + " TO " + account,
	}, slices.Compact(grants)...)
}

// createTrigger returns nothing if the trigger is as it should be.
func (m *mysql) createTrigger(g mysqlTrigger, plan tablePlan) []string {
	body, version := m.body(g, plan)
	existing := plan.trigger(g)
	if existing != nil && strings.Contains(existing.Body, version) && existing.definer == plan.definer {
		return nil
	}
	name := feed.TableName{Schema: g.on.Schema, Name: g.name}.Quoted(backticks)
	drop := "DROP TRIGGER IF EXISTS " + name
	create := fmt.Sprintf("CREATE DEFINER = %s TRIGGER IF NOT EXISTS %s AFTER %s ON %s FOR EACH ROW %s",
		m.grantee(plan.definer), name, g.event, g.on.Quoted(backticks), body)
	statements := []string{create}
	if existing != nil || slices.Contains(plan.strayTriggers, g.name) {
		statements = []string{drop, create}
	}
	if !m.maria {
		return statements
	}

	// MariaDB can check again when the script runs, and limit the wait of a single statement.
	for i, statement := range statements {
		statements[i] = "EXECUTE IMMEDIATE " + mysqlText("SET STATEMENT lock_wait_timeout = 1 FOR "+statement) + ";\n"
	}
	return []string{fmt.Sprintf(`BEGIN NOT ATOMIC IF NOT EXISTS (SELECT 1 FROM information_schema.triggers
  WHERE event_object_schema = %s AND event_object_table = %s AND trigger_name = '%s'
    AND INSTR(action_statement, '%s') AND definer = %s
) THEN
%sEND IF; END`, mysqlText(g.on.Schema), mysqlText(g.on.Name), g.name, version, mysqlText(plan.definer), strings.Join(statements, ""))}
}
