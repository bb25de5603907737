package invalidation

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/corral/corral/internal/base/monotime"
	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/testenv/faultnet"
	. "github.com/corral/corral/internal/testenv/redistest"
)

var writtenKey, otherKey = []keyid.ID{1}, []keyid.ID{2}

// verdict returns err as text, with the key or tag that it names.
func verdict(err error) string {
	if written, ok := errors.AsType[*WrittenError](err); ok {
		return fmt.Sprint(*written)
	}
	return fmt.Sprint(err)
}

func TestHistoryKeepsNothingUntilItStarts(t *testing.T) {
	var h History
	h.Add(Keys, writtenKey, Position{})
	Equal(t, "the version", h.Version(), 0)
}

func TestHistoryNamesWhatWasWritten(t *testing.T) {
	var h History
	h.Start()
	before := CurrentVersion()
	h.Add(Keys, writtenKey, Position{})
	h.Add(Tags, otherKey, Position{})
	after := CurrentVersion()
	Equal(t, "the key", verdict(h.Check(before, writtenKey, nil)), "{1 false}")
	Equal(t, "the tag", verdict(h.Check(before, otherKey, otherKey)), "{2 true}")
	Equal(t, "a key with the ID of the tag, and the reverse", h.Check(before, otherKey, writtenKey), nil)
	Equal(t, "the whole cache", h.Check(before, nil, nil), ErrWritten)
	Equal(t, "a later read", errors.Join(h.Check(after, writtenKey, otherKey), h.Check(after, nil, nil)), nil)

	h.Add(Clear, nil, Position{})
	Equal(t, "after a Clear", h.Check(after, otherKey, nil), ErrForgotten)
	h.Close()
	h.Add(Keys, writtenKey, Position{})
	Equal(t, "after Close", h.Check(CurrentVersion(), otherKey, nil), ErrClosed)
}

func TestReplayReadsBackOnlyAsFarAsNeeded(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	first := writer.Position()
	second := writer.write(Keys, writtenKey...).At
	writer.write(Tags, otherKey...)

	newcomer := f.join(Config{})
	newcomer.StartHistory()
	reads := newcomer.net.Count(faultnet.Script("records"))
	Equal(t, "before the replay", newcomer.CheckHistory(second, otherKey, nil), ErrForgotten)
	Must(t, newcomer.Replay(second))
	Equal(t, "a later value", newcomer.CheckHistory(second, writtenKey, nil), nil)
	Equal(t, "its tag", verdict(newcomer.CheckHistory(second, writtenKey, otherKey)), "{2 true}")
	Equal(t, "what needs a replay", fmt.Sprint(newcomer.NeedsReplay(first), newcomer.NeedsReplay(second)), "true false")

	Must(t, newcomer.Replay(first))
	Equal(t, "an earlier value", verdict(newcomer.CheckHistory(first, writtenKey, nil)), "{1 false}")
	Equal(t, "the version, which a replay must not raise", newcomer.History.Version(), 0)
	before := reads.Commands.Load()
	Must(t, newcomer.Replay(first))
	Equal(t, "reads of a second replay", reads.Commands.Load(), before)
}

func TestReplayRefusesAnotherHistory(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	before := writer.Position()
	restore := f.backup()
	writer.write(Keys, writtenKey...)
	newcomer := f.join(Config{})
	newcomer.StartHistory()

	restore()
	f.join(Config{}).write(Keys, otherKey...) // This record has the number of the one that is lost.
	Equal(t, "the replay", newcomer.Replay(before), errLogChanged)
	Equal(t, "the check", newcomer.CheckHistory(before, writtenKey, nil), ErrForgotten)
}

func TestOwnWriteInALaterEpochEndsEarlierValues(t *testing.T) {
	f := newFleet(t)
	behind := f.join(Config{})
	before := behind.Position()
	f.join(Config{}).write(Clear)
	behind.write(Keys, writtenKey...)
	behind.StartHistory()
	Equal(t, "the check", behind.CheckHistory(before, writtenKey, nil), ErrCleared)
}

func TestNewcomerLearnsWhenWritesWereMade(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	Equal(t, "the time of a Clear, after the first start", f.join(Config{}).WriteTimes.Clear.Load(), 0)

	began := monotime.Now()
	writer.write(Clear)
	writer.write(Tags, writtenKey...)
	newcomer := f.join(Config{Tombstones: new(Tombstones)})
	isRecent := func(at monotime.Time) bool { return at > began.Add(-time.Second) && at <= monotime.Now() }
	Equal(t, "the Clear", isRecent(newcomer.WriteTimes.Clear.Load()), true)
	Equal(t, "the tag", isRecent(newcomer.Tombstones.LastDeleted(writtenKey)), true)
	Equal(t, "another tag", newcomer.Tombstones.LastDeleted(otherKey), 0)
}

func TestWritersLearnTheLongestReplicaLag(t *testing.T) {
	f := newFleet(t)
	early := f.join(Config{ReplicaLag: time.Second})
	f.join(Config{ReplicaLag: time.Minute})
	Equal(t, "from a poll", f.join(Config{ReplicaLag: time.Second}).FleetReplicaLag(), time.Minute)
	early.write(Keys, writtenKey...)
	Equal(t, "from a write", early.FleetReplicaLag(), time.Minute)

	Must(t, f.admin.HSet(ctx, key, "lag", "60000 1").Err())
	early.catchUp()
	Equal(t, "once its listing has ended", early.FleetReplicaLag(), time.Second)
}
