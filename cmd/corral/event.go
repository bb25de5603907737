package main

import (
	"cmp"
	"time"

	"github.com/corral/corral/internal/l2/invalidation"
)

// An event is a line of watch's.
type event struct {
	Seen    time.Time `json:"seen"`
	Cache   string    `json:"cache"`
	Kind    string    `json:"kind"`
	Targets []target  `json:"targets,omitempty"`
	Missed  int64     `json:"missed,omitempty"`
}

var kindNames = map[invalidation.Kind]string{invalidation.Keys: "keys", invalidation.Tags: "tags", invalidation.Clear: "clear"}

func eventOf(cache string, e invalidation.Event) event {
	kind := cmp.Or(kindNames[e.Kind], string(e.Kind))
	if e.Kind == invalidation.Clear && e.Seq == 1 {
		kind = "created"
	}
	return event{time.Now(), cache, kind, targetsOf(e.IDs), e.Missed}
}

func (e event) table() table {
	line := []string{e.Seen.Format("15:04:05.000"), e.Cache, e.Kind}
	switch {
	case e.Kind == string(invalidation.Overrun):
		line = append(line, count(int(e.Missed), "write")+" left the log before they were read")
	case e.Kind == string(invalidation.Replaced):
		line = append(line, "the ledger was lost or rolled back, so writes may have been missed")
	case len(e.Targets) > 0:
		line = append(line, joinTargets(e.Targets))
	}
	return table{line}
}
