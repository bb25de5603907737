package outbox

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/corral/corral/follow/internal/source"
)

// changesField is where an update's trigger says which columns have changed. No column can have
// this name. Its value is the table's layout, a colon, and a mark for each column.
const changesField = ""

// The marks of the changesField.
const (
	markSame       = "0"
	markChanged    = "1"
	markUncompared = "?" // The value is large, and the trigger has not read it.
)

// A row is one of the outbox's.
type row struct {
	id            int64
	table         string
	before, after []byte
}

func (t *term) add(changes source.Changes, r row) {
	routes := t.routes[r.table]
	if len(routes) == 0 {
		t.warnOnce("corral: the outbox has rows of a table that no rule names, which are dropped", "table", r.table)
	}
	for _, to := range routes {
		before, beforeOK := to.parse(r.before)
		after, afterOK := to.parse(r.after)
		switch {
		case !beforeOK || !afterOK:
			t.warnOnce("corral: the outbox has a row that is no JSON object in UTF-8, so its table's caches are cleared", "table", r.table)
			changes.Table(to.index)
		case before == nil && after == nil:
			changes.Table(to.index)
		default:
			if before != nil && after != nil {
				after.Changed = func() ([]string, error) { return to.changed(before, after) }
			}
			changes.Row(to.index, before, after)
		}
	}
}

// parse returns nil for NULL. It refuses bytes that are not UTF-8, since JSON would replace them,
// and the rules would then remove the wrong key.
func (r *route) parse(text []byte) (_ *source.Row, ok bool) {
	if text == nil {
		return nil, true
	}
	var object map[string]json.RawMessage
	if !utf8.Valid(text) || json.Unmarshal(text, &object) != nil {
		return nil, false
	}
	if object == nil {
		return nil, true
	}
	parsed := &source.Row{Lacks: r.lacks, Inexact: r.table.inexact}
	for column, raw := range object {
		v := parseValue(raw)
		switch {
		case v.Null:
		case slices.Contains(r.times, column):
			v.Text = respellTime(v.Text)
		case slices.Contains(r.localTimes, column):
			v = source.Value{}
		}
		parsed.Columns = append(parsed.Columns, column)
		parsed.Values = append(parsed.Values, v)
	}
	return parsed, true
}

func parseValue(raw json.RawMessage) source.Value {
	v := source.Value{Text: string(raw), Known: true}
	switch raw[0] {
	case '"':
		_ = json.Unmarshal(raw, &v.Text) // The whole row has been checked.
	case 't', 'f': // PostgreSQL spells true and false with one letter.
		v.Text = v.Text[:1]
	case 'n':
		v = source.Value{Known: true, Null: true}
	}
	return v
}

// respellTime turns a time as JSON has it into PostgreSQL's own spelling, in UTC. Programs that
// fill the outbox themselves write such times, and so did the triggers of commit 81049aa.
func respellTime(text string) string {
	if at, err := time.Parse(time.RFC3339, text); err == nil {
		return at.UTC().Format("2006-01-02 15:04:05.999999-07")
	}
	return strings.Replace(text, "T", " ", 1)
}

func valueOf(r *source.Row, column string) source.Value {
	if i := slices.Index(r.Columns, column); i >= 0 {
		return r.Values[i]
	}
	return source.Value{}
}

// changed returns the columns that an update has changed. It goes by the trigger's marks, or else
// by the values, if the rows have them all.
func (r *route) changed(before, after *source.Row) (columns []string, _ error) {
	layout, marks, _ := strings.Cut(valueOf(after, changesField).Text, ":")
	marked := layout == r.layout && len(marks) == len(r.table.Columns)
	for i, c := range r.table.Columns {
		if marked && marks[i:i+1] != markUncompared {
			if marks[i:i+1] != markSame {
				columns = append(columns, c.Name)
			}
			continue
		}
		was, is := valueOf(before, c.Name), valueOf(after, c.Name)
		switch {
		case was.Known && is.Known:
			if was != is {
				columns = append(columns, c.Name)
			}
		case !r.hasTriggers:
			return nil, fmt.Errorf("the outbox's rows for table %q lack column %q, so an update may have changed it", r.table.TableName, c.Name)
		case marked:
			return nil, r.largeValuesError()
		default:
			return nil, r.layoutError()
		}
	}
	return columns, nil
}
