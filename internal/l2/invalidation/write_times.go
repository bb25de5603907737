package invalidation

// This file knows when writes were made. A load that begins soon after a write may still read the
// old data, so its value expires early (cache/recheck.go).

import (
	"strconv"
	"time"

	"github.com/corral/corral/internal/base/monotime"
)

// WriteTimes are the times of a cache's last writes, or 0 where there has been none. They err on
// the late side. Tombstones have the time for each tag, and package store has it for each key.
type WriteTimes struct {
	Clear  monotime.Atomic
	AnyKey monotime.Atomic
}

// Note records that a write of some kind is being made now. It leaves a tag delete to Tombstones.
func (t *WriteTimes) Note(kind Kind) {
	switch kind {
	case Keys:
		t.AnyKey.Store(monotime.Now())
	case Tags:
	default:
		t.Clear.Store(monotime.Now())
	}
}

// FleetReplicaLag returns the longest ReplicaLag that any instance is known to have.
func (l *Log) FleetReplicaLag() time.Duration {
	return max(l.ReplicaLag, time.Duration(l.listedReplicaLag.Load())*time.Millisecond)
}

// A logClock is the time on the log's server, as one reply has given it.
type logClock struct {
	micros   int64
	received monotime.Time
}

func parseLogClock(reply any) logClock {
	micros, _ := reply.(int64)
	return logClock{micros, monotime.Now()}
}

// local converts an earlier time on the log's server to this instance's clock.
func (c logClock) local(micros int64) monotime.Time {
	age := min(max(c.micros-micros, 0), monotime.Longest.Microseconds())
	return c.received.Add(-time.Duration(age) * time.Microsecond)
}

// setTimes gives tag records the time that is at the end of their IDs (record.lua). A record from
// the previous release has none, and counts as old.
func (c logClock) setTimes(records []record) {
	const digestDigits = 12
	for i := range records {
		if r := &records[i]; r.kind == Tags && len(r.id) > digestDigits {
			micros, _ := strconv.ParseInt(r.id[digestDigits:], 10, 64)
			r.time = c.local(micros)
		} else {
			r.time = 0
		}
	}
}

// noteSkippedLocked updates the WriteTimes for the records that a poll response skips.
func (l *Log) noteSkippedLocked(resp *pollResponse) {
	// A cache's first start is not a write. But if this instance has known another epoch, Redis has
	// lost the log, and with it all knowledge of recent writes.
	isFirstStart := resp.isFirstEpoch && l.epoch == 0
	if resp.epoch != l.epoch && !isFirstStart {
		l.WriteTimes.Clear.Store(resp.clock.local(resp.epoch)) // An epoch's number is its start time.
	}
	if resp.head.seq > 1 {
		l.WriteTimes.Note(Keys)
	}
}
