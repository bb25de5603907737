package outbox

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/corral/corral/follow/internal/source"
)

// A trigger fails every write once the account that it runs as is dropped, so that must not be the
// account of a person or of a migration. The set-up makes ownDefiner for the purpose. If root runs
// it, the triggers stay root's, which any server that a dump is restored on has too.
const (
	ownDefiner  = "corral_outbox@localhost"
	rootDefiner = "root@localhost"
)

var globalGrant = regexp.MustCompile(`^GRANT (.+?) ON \*\.\* TO `)

// A mysqlUser is the account that SetupSQL is connected as.
type mysqlUser struct {
	account    string
	rights     []string // These are its global rights, with those of its roles.
	seesLocks  bool     // It can tell who is using a table, or has no need to.
	needsSuper bool     // The binary log is on, and only SUPER may make a trigger.
}

func (m *mysql) readUser(ctx context.Context, q querier) (u mysqlUser, err error) {
	const query = "SELECT current_user, @@log_bin AND NOT @@log_bin_trust_function_creators"
	if err := q.QueryRowContext(ctx, query).Scan(&u.account, &u.needsSuper); err != nil {
		return u, err
	}
	u.seesLocks = true
	if !m.maria {
		_, err := collect(ctx, q, itself[int], fmt.Sprintf(usersOfTables, "('', '')"))
		if err != nil && !denial.MatchString(err.Error()) {
			return u, err
		}
		u.seesLocks = err == nil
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
	mayMakeDefiner := maySetDefiner && u.has("CREATE USER") && slices.Contains(u.rights, "GRANT OPTION")
	switch {
	case u.needsSuper && !u.has("SUPER"):
		return "the binary log is on, so making a trigger takes the SUPER right or log_bin_trust_function_creators=ON (error 1419)"
	case definer == ownDefiner && !mayMakeDefiner:
		return fmt.Sprintf("a trigger fails every write once the account that made it is dropped (error 1449), and this user cannot give "+
			"the triggers an account of their own: if %s will never be dropped, set RunAsCurrentUser in each outbox.Table", u.account)
	case definer != u.account && !maySetDefiner:
		return fmt.Sprintf("this user may not make triggers that run as %s", definer)
	case !u.seesLocks:
		return "making a trigger can deadlock a transaction that is using its table, and seeing those takes SELECT on performance_schema.*"
	}
	return ""
}

func (u mysqlUser) chooseDefiner(plan tablePlan) string {
	switch present := plan.table.definer; {
	case plan.asCurrentUser:
		return u.account
	case present == ownDefiner || present == rootDefiner:
		return present
	case u.account == rootDefiner:
		return rootDefiner
	case present == u.account && u.whyNot(ownDefiner) != "": // Replacing the triggers adds no risk.
		return present
	}
	return ownDefiner
}

func (m *mysql) approve(ctx context.Context, q querier, plans []tablePlan) (approved []tablePlan, _ error) {
	user, err := m.readUser(ctx, q)
	if err != nil {
		return nil, err
	}
	for _, plan := range plans {
		plan.definer = user.chooseDefiner(plan)
		if err := m.checkPlan(ctx, q, plan); err != nil {
			return nil, err
		}
		reason := user.whyNot(plan.definer)
		otherColumns := plan.listed && !slices.Equal(plan.columns, plan.inOrder(plan.recorded))
		switch {
		case reason == "":
			approved = append(approved, plan)
		case plan.fault != "" || otherColumns:
			return nil, source.NewSetupError(m.script(plans), "the set-up needs an administrator, because %s", reason)
		}
		// Otherwise the table's triggers work, and a service that cannot improve them still starts.
	}
	return approved, nil
}

// checkPlan refuses triggers that the server would accept, and that would then fail every write.
func (m *mysql) checkPlan(ctx context.Context, q querier, plan tablePlan) error {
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
