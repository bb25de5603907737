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

// changesField is the field of new_row in which an update's trigger says which columns have
// changed. No column can have this name. The value is the table's layout, a colon, and a flag for
// each column.
const changesField = ""

// These are the flags in the changesField.
const (
	flagSame       = "0"
	flagChanged    = "1"
	flagUncompared = "?" // The value is large, so the trigger did not read it.
)

// A row is a row of the outbox table. before and after are JSON objects, or nil for NULL.
type row struct {
	id            int64
	table         string
	before, after []byte
}

// addRow decodes an outbox row, and passes it to the rules of each table that it belongs to.
func (t *term) addRow(changes source.Changes, r row) {
	routes := t.routes[r.table]
	if len(routes) == 0 {
		t.warnOnce("corral: the outbox has rows of a table that no rule names, which are dropped", "table", r.table)
	}
	for _, route := range routes {
		before, beforeOK := route.parse(r.before)
		after, afterOK := route.parse(r.after)
		switch {
		case !beforeOK || !afterOK:
			t.warnOnce("corral: the outbox has a row that is no JSON object in UTF-8, so its table's caches are cleared", "table", r.table)
			changes.Table(route.index)
		case before == nil && after == nil:
			changes.Table(route.index)
		default:
			if before != nil && after != nil {
				after.Changed = func() ([]string, error) { return route.changed(before, after) }
			}
			changes.Row(route.index, before, after)
		}
	}
}

// parse decodes old_row or new_row, and returns nil for NULL. It rejects bytes that are not UTF-8,
// because the JSON decoder would replace them, and the rules would then remove the wrong key.
func (r *route) parse(text []byte) (_ *source.Row, ok bool) {
	if text == nil {
		return nil, true
	}
	var object map[string]json.RawMessage
	if !utf8.Valid(text) || json.Unmarshal(text, &object) != nil {
		return nil, false
	}
	if object == nil { // The text is JSON's null.
		return nil, true
	}

	parsed := &source.Row{MissingColumnError: r.missingValueError, Inexact: r.table.inexact}
	for column, raw := range object {
		v := parseValue(raw)
		c := r.table.column(column)
		switch {
		case v.Null:
		case strings.HasPrefix(c.Type, "timestamp") && strings.HasSuffix(c.Type, "time zone"):
			v.Text = normalizeTime(v.Text)
		case r.table.inWritersZone(c):
			v = source.Value{} // The time zone is unknown, so the value is too.
		}
		parsed.Columns = append(parsed.Columns, column)
		parsed.Values = append(parsed.Values, v)
	}
	return parsed, true
}

// parseValue converts a JSON value to the text that the database would print for it.
func parseValue(raw json.RawMessage) source.Value {
	v := source.Value{Text: string(raw), Known: true}
	switch raw[0] {
	case '"':
		_ = json.Unmarshal(raw, &v.Text) // parse has already validated the whole row.
	case 't', 'f': // PostgreSQL prints true and false as one letter.
		v.Text = v.Text[:1]
	case 'n':
		v = source.Value{Known: true, Null: true}
	}
	return v
}

// normalizeTime converts a time from JSON's format to PostgreSQL's text format, in UTC. Such times
// come from legacy triggers, and from programs that fill the outbox themselves.
func normalizeTime(text string) string {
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

// changed returns the columns that an update has changed. It uses the trigger's flags if they fit
// the table's present columns, and otherwise compares the old and new values.
func (r *route) changed(before, after *source.Row) (columns []string, _ error) {
	layout, flags, _ := strings.Cut(valueOf(after, changesField).Text, ":")
	flagged := layout == r.layout && len(flags) == len(r.table.Columns)
	for i, c := range r.table.Columns {
		if flagged && flags[i:i+1] != flagUncompared {
			if flags[i:i+1] != flagSame {
				columns = append(columns, c.Name)
			}
			continue
		}

		oldValue := valueOf(before, c.Name)
		newValue := valueOf(after, c.Name)
		switch {
		case oldValue.Known && newValue.Known:
			if oldValue != newValue {
				columns = append(columns, c.Name)
			}
		case !r.hasTriggers:
			return nil, fmt.Errorf("the outbox's rows for table %q lack column %q, so an update may have changed it",
				r.table.TableName, c.Name)
		case flagged:
			return nil, r.largeValuesError()
		default:
			return nil, r.layoutError()
		}
	}
	return columns, nil
}
