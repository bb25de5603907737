package binlog

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// A gtid is the global identifier of one of MySQL's transactions.
type gtid struct {
	source gtidSource
	number int64
}

// A gtidSource numbers its transactions from 1. It is a server, together with an optional tag.
type gtidSource struct {
	server uuid.UUID
	tag    string
}

// A gtidSet is a set of transactions.
type gtidSet []gtidRange

type gtidRange struct {
	source      gtidSource
	first, last int64
}

// with returns the set with a transaction added, and may modify s.
func (s gtidSet) with(id gtid) gtidSet {
	for i, r := range slices.Backward(s) {
		if r.source != id.source {
			continue
		}
		if r.last+1 != id.number {
			break
		}
		s[i].last++
		return s
	}
	return append(s, gtidRange{id.source, id.number, id.number})
}

// String returns the set as the server reads it.
func (s gtidSet) String() string {
	parts := make([]string, len(s))
	for i, r := range s {
		name := r.source.server.String()
		if r.source.tag != "" {
			name += ":" + r.source.tag
		}
		parts[i] = fmt.Sprintf("%s:%d-%d", name, r.first, r.last)
	}
	return strings.Join(parts, ",")
}
