package lock

import (
	"strings"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/lockname"
	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/internal/redisx/watchdog"
)

const (
	// A reader gives way to a writer for givingWay at most, as the writer may be waiting for that
	// very reader.
	givingWay = 3 * time.Second
	// wantedFor is how long a writer's look keeps new readers out.
	wantedFor = usualPoll + time.Second
	// javaLease is Redisson's default lease, to which a Java reader's renewal cuts every read hold.
	javaLease = 30 * time.Second
)

var (
	readKind = &kind{
		rules: readRules{}, name: "read", calls: newCalls("read", "", lua("holders")), channel: lockname.ReadWriteChannel, poll: usualPoll, family: "read",
		shared: true,
	}
	writeKind = &kind{
		rules: writeRules{}, name: "write", calls: newCalls("write", "", lua("holders")), channel: lockname.ReadWriteChannel, poll: usualPoll, family: "write",
		includes: readKind, suffix: lockname.WriterSuffix, inTurns: true, keepsPlaces: true,
	}
)

type writeRules struct{ plainRules }

func (writeRules) moreKeys(m *member, _ string) []string {
	return []string{m.names().Ends(), m.names().Wanted()}
}

// A writer that holds the read side waits for itself, and must not keep others out meanwhile.
func (writeRules) acquireArgs(ct contender) []any {
	if ct.queue == nil || liveShare(ct.ctx, ct.member, readKind.family) != nil {
		return nil
	}
	return []any{millis(wantedFor)}
}

type readRules struct{ plainRules }

// Each reader has a key of its own, which expires with its lease.
func (readRules) moreKeys(m *member, owner string) []string {
	return append(writeRules{}.moreKeys(m, owner), m.names().Marker(owner, "1"))
}

func (readRules) renewedKeys(keys []string) []string {
	return []string{keys[0], keys[1], keys[4], keys[2]}
}

// A writer that takes the read side names itself, to be let in.
func (readRules) acquireArgs(ct contender) []any {
	var right string
	if s := liveShare(ct.ctx, ct.member, writeKind.family); s != nil {
		right = strings.TrimSuffix(s.hold.owner, writeKind.suffix)
	} else if monotime.Now() >= ct.began.Add(givingWay) {
		right = "insist"
	}
	return []any{right, ct.channel, ct.client.link.MayBeCluster(), ct.signsReleases()}
}

// watchReader sends renew for a read hold often enough to undo a Java reader's renewal in time,
// however long the Client's own Lease is.
func (c *Client) watchReader(sent monotime.Time, renew redisx.Op, lost func()) *watchdog.Lease {
	return c.watchdog.WatchEvery(c.opts.Lease, min(c.opts.Lease, javaLease)/3, sent, renew, lost)
}

// upholdUntil goes on undoing Java's renewals for a read hold that was released under HoldAtLeast.
func (a acquisition) upholdUntil(end monotime.Time) {
	c := a.client
	keys := a.kind.renewedKeys(a.keys)
	keys[1] = a.newAcquisition().keys[1] // the hold's own latch is set, which would stop the script
	uphold := redisx.Op{Call: &c.uphold, Keys: keys, Args: []any{a.owner}}
	watch := c.watchReader(monotime.Now(), uphold, nil)
	time.AfterFunc(end.Sub(monotime.Now()), func() { watch.Stop() })
}

// ReadWrite returns the two sides of the same lock as Redisson's
// getReadWriteLock(name). While a Go writer waits, new Go readers give way to it, each
// for three seconds at most. A writer may also take the read side, with its lease's
// context; a reader that asks for the write side waits for itself.
//
// Re-entries and a writer's own reads never give way. After a writer's turn, readers
// and writers compete alike.
func (c *Client) ReadWrite(name string) (read, write *Mutex) {
	return c.mutex(readKind, name), c.mutex(writeKind, name)
}
