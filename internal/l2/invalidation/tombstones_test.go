package invalidation

import (
	"testing"

	"github.com/corral/corral/internal/keys/keyid"
	. "github.com/corral/corral/internal/testenv/redistest"
)

var deletedTag, otherTag = []keyid.ID{1}, []keyid.ID{2}

func TestOldTombstonesGiveWayToAFloor(t *testing.T) {
	var tombstones Tombstones
	before := tombstones.Version()
	tombstones.Add(deletedTag, Position{})
	after := tombstones.Version()
	Equal(t, "deleted since before", tombstones.DeletedSince(before, deletedTag), true)
	Equal(t, "deleted since after", tombstones.DeletedSince(after, deletedTag), false)
	Equal(t, "another tag", tombstones.DeletedSince(before, otherTag), false)

	for i := range keyid.ID(3 * tombstonesPerGeneration) {
		tombstones.Add([]keyid.ID{1000 + i}, Position{})
		if !tombstones.DeletedSince(before, deletedTag) {
			t.Fatalf("the delete was forgotten after %d others", i+1)
		}
	}
	Equal(t, "tombstones are bounded", len(tombstones.young)+len(tombstones.old) <= 2*tombstonesPerGeneration, true)
	Equal(t, "another tag, under the floor", tombstones.DeletedSince(before, otherTag), true)
	Equal(t, "another tag, over the floor", tombstones.DeletedSince(tombstones.Version()-tombstonesPerGeneration, otherTag), false)
	Equal(t, "no tags", tombstones.DeletedSince(before, nil), false)
}

func TestTagDeleteSupersedesOnlyEarlierEntriesWithTheTag(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{Tombstones: new(Tombstones)})
	notified := f.join(Config{Tombstones: new(Tombstones)})
	polling := f.join(Config{Tombstones: new(Tombstones)})
	before := writer.Position()
	deleted := writer.write(Tags, deletedTag...)
	notified.receive(deleted)
	polling.catchUp()
	newcomer := f.join(Config{Tombstones: new(Tombstones)})
	for name, in := range map[string]*instance{"writer": writer, "notification": notified, "poll": polling, "newcomer": newcomer} {
		Equal(t, name+": earlier", in.Superseded(before, deletedTag, true), true)
		Equal(t, name+": later", in.Superseded(deleted.At, deletedTag, true), false)
		Equal(t, name+": another tag", in.Superseded(before, otherTag, true), false)
		in.wantDrops("")
	}
}

func TestNewcomerGetsAFloorForTagDeletesThatLeftTheLog(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{})
	before := writer.Position()
	writer.write(Tags, deletedTag...)
	writer.fill(Tags, tagLogCap)
	recent := writer.Position()
	writer.write(Tags, otherTag...)

	newcomer := f.join(Config{Tombstones: new(Tombstones)})
	Equal(t, "an entry under the floor", newcomer.Superseded(before, deletedTag, true), true)
	Equal(t, "an entry over the floor", newcomer.Superseded(recent, deletedTag, true), false)
	Equal(t, "a tag on the log's last page", newcomer.Superseded(recent, otherTag, true), true)
}
