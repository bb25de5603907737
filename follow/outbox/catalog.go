package outbox

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/corral/corral/internal/feed"
)

func (t *term) readCatalog(ctx context.Context) (states []feed.TableState, routes map[string][]route, _ error) {
	states, routes = make([]feed.TableState, len(t.Tables)), make(map[string][]route)
	outbox, err := t.describe(ctx, feed.TableName{Schema: t.box.schema, Name: t.box.outboxName()})
	if outbox == nil {
		return nil, nil, cmp.Or(err, t.noOutbox(ctx, t.box, t.box.outboxName()))
	}
	for i, want := range t.Tables {
		found, err := t.describe(ctx, want.TableName)
		if err != nil {
			return nil, nil, err
		} else if found == nil {
			states[i].Err = t.spelling().Missing(want.TableName, "")
			continue
		}
		signature, _ := json.Marshal(found) // of strings, so it cannot fail
		states[i] = feed.TableState{Signature: fmt.Sprint(outbox.Storage, string(signature)), Err: t.check(found, want)}
		for _, key := range want.Keys {
			states[i].KeyErrs = append(states[i].KeyErrs, t.checkKey(found, want, key))
		}
		for _, name := range []string{found.String(), found.Name} {
			routes[name] = append(routes[name], route{i, func(column string) error { return t.lacks(found, want, column) }})
		}
	}
	return states, routes, nil
}

func (t *term) check(found *table, want feed.Table) error {
	if fault := t.checkTriggers(found); fault != "" && t.needsTriggers(want.TableName) {
		return feed.Wrong(t.mendTriggers(found, want), "%s", fault)
	}
	return nil
}

func (t *term) checkKey(found *table, want feed.Table, key feed.KeyColumn) error {
	_, err := t.spelling().Column(found.TableName, found.Columns, key)
	if err == nil && t.needsTriggers(want.TableName) && !t.records(found, key.Name) {
		return t.lacks(found, want, key.Name)
	}
	return err
}

// lacks returns why a row has no value for a column.
func (t *term) lacks(found *table, want feed.Table, column string) error {
	switch name := t.spelling().Quote(column); {
	case !found.has(column):
		return t.spelling().NoColumn(found.TableName, column)
	case !t.needsTriggers(want.TableName) || t.records(found, column):
		return fmt.Errorf("a row of the outbox lacks column %s", name)
	default:
		return feed.Wrong(t.mendTriggers(found, want, column), "the triggers of table %s leave out column %s", found.Quoted(t.spelling().Quote), name)
	}
}

// mendTriggers returns the SQL for triggers that record what they did, the keys, and more.
func (t *term) mendTriggers(found *table, want feed.Table, more ...string) string {
	var columns []string
	for _, c := range found.Columns {
		isKey := slices.ContainsFunc(want.Keys, func(key feed.KeyColumn) bool { return key.Name == c.Name })
		byDefault := len(found.Triggers) == 0 && !slices.Contains(found.large, c.Name)
		if isKey || byDefault || slices.Contains(more, c.Name) || t.records(found, c.Name) {
			columns = append(columns, c.Name)
		}
	}
	if len(columns) == len(found.Columns) && len(found.large) == 0 {
		columns = nil // and those that are added later
	}
	return script(t.createTriggers(found, columns))
}
