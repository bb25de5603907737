package outbox

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/corral/corral/follow/internal/source"
)

// A trigger runs as an account, its definer, and fails every write once that account is dropped. So
// the definer must not be the account of a person or of a migration, and the set-up creates
// ownDefiner for the purpose. If root runs the set-up, root is the definer, because any server that
// a dump is restored on has that account too.
const (
	ownDefiner  = "corral_outbox@localhost"
	rootDefiner = "root@localhost"
)

var globalGrant = regexp.MustCompile(`^GRANT (.+?) ON \*\.\* TO `)

// A mysqlUser is the account that SetupSQL is connected as.
type mysqlUser struct {
	account    string
	privileges []string // privileges has the global ones, including those of the user's roles.
	seesLocks  bool     // seesLocks means that the user can see who is using a table, or need not.
	needsSuper bool     // needsSuper means that, with the binary log on, only SUPER may make triggers.
}

func (m *mysql) readUser(ctx context.Context, q querier) (u mysqlUser, err error) {
	const query = "SELECT current_user, @@log_bin AND NOT @@log_bin_trust_function_creators"
	if err := q.QueryRowContext(ctx, query).Scan(&u.account, &u.needsSuper); err != nil {
		return u, err
	}
	u.seesLocks = true
	if !m.maria {
		_, err := collect(ctx, q, oneColumn[int], fmt.Sprintf(usersOfTables, "('', '')"))
		if err != nil && !accessDenied.MatchString(err.Error()) {
			return u, err
		}
		u.seesLocks = err == nil
	}

	grants, err := collect(ctx, q, oneColumn[string], "SHOW GRANTS")
	for _, grant := range grants {
		if match := globalGrant.FindStringSubmatch(grant); match != nil {
			for privilege := range strings.SplitSeq(match[1], ",") {
				u.privileges = append(u.privileges, strings.TrimSpace(privilege))
			}
		}
		if strings.Contains(grant, "WITH GRANT OPTION") {
			u.privileges = append(u.privileges, "GRANT OPTION")
		}
	}
	return u, err
}

// has reports whether u has any of the privileges.
func (u mysqlUser) has(privileges ...string) bool {
	return slices.ContainsFunc(u.privileges, func(p string) bool { return p == "ALL PRIVILEGES" || slices.Contains(privileges, p) })
}

// obstacle returns why u cannot create triggers that run as definer, or "" if it can.
func (u mysqlUser) obstacle(definer string) string {
	maySetDefiner := u.has("SUPER", "SET USER", "SET_USER_ID", "SET_ANY_DEFINER")
	mayMakeDefiner := maySetDefiner && u.has("CREATE USER") && slices.Contains(u.privileges, "GRANT OPTION")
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

// chooseDefiner returns the account that a plan's triggers should run as.
func (u mysqlUser) chooseDefiner(plan tablePlan) string {
	present := plan.table.definer
	switch {
	case plan.asCurrentUser:
		return u.account
	case present == ownDefiner || present == rootDefiner:
		return present
	case u.account == rootDefiner:
		return rootDefiner
	case present == u.account && u.obstacle(ownDefiner) != "":
		// The user cannot switch to ownDefiner, and the triggers already depend on its account.
		return present
	}
	return ownDefiner
}

// permittedPlans gives each plan a definer. It drops a plan that the user cannot carry out if the
// table's present triggers will do, and otherwise fails with the SQL for an administrator.
func (m *mysql) permittedPlans(ctx context.Context, q querier, plans []tablePlan) (permitted []tablePlan, _ error) {
	user, err := m.readUser(ctx, q)
	if err != nil {
		return nil, err
	}
	for _, plan := range plans {
		plan.definer = user.chooseDefiner(plan)
		if err := m.checkPlan(ctx, q, plan); err != nil {
			return nil, err
		}
		reason := user.obstacle(plan.definer)
		otherColumns := plan.listed && !slices.Equal(plan.columns, plan.recordable(plan.recorded))
		switch {
		case reason == "":
			permitted = append(permitted, plan)
		case plan.fault != "" || otherColumns:
			return nil, source.NewSetupError(m.script(plans), "the set-up needs an administrator, because %s", reason)
		}
		// Otherwise the present triggers work, so the plan is dropped and the set-up succeeds.
	}
	return permitted, nil
}

// checkPlan rejects triggers that the server would accept, but that would then fail every write.
func (m *mysql) checkPlan(ctx context.Context, q querier, plan tablePlan) error {
	if m.maria {
		return nil
	}
	const query = `SELECT engine FROM information_schema.tables
		WHERE table_schema = ? AND table_name = ? AND engine <> 'InnoDB' AND @@enforce_gtid_consistency = 'ON'`
	engines, err := collect(ctx, q, oneColumn[string], query, plan.Schema, plan.Name)
	if len(engines) > 0 {
		return fmt.Errorf("table %q uses %s, and enforce_gtid_consistency would fail each write that also fills an InnoDB outbox: "+
			"convert it to InnoDB", plan.TableName, engines[0])
	}
	return err
}
