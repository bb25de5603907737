package invalidation

import (
	"testing"

	"github.com/corral/corral/internal/keys/keyid"
	. "github.com/corral/corral/internal/testenv/redistest"
)

var deletedTag, otherTag = []keyid.ID{1}, []keyid.ID{2}

func TestOldMarksGiveWayToAFloor(t *testing.T) {
	var m Tombstones
	before := m.Version()
	m.Add(deletedTag, Position{})
	after := m.Version()
	Equal(t, "deleted since before", m.DeletedSince(before, deletedTag), true)
	Equal(t, "deleted since after", m.DeletedSince(after, deletedTag), false)
	Equal(t, "another tag", m.DeletedSince(before, otherTag), false)

	for i := range keyid.ID(3 * marksPerGeneration) {
		m.Add([]keyid.ID{1000 + i}, Position{})
		if !m.DeletedSince(before, deletedTag) {
			t.Fatalf("the delete was forgotten after %d others", i+1)
		}
	}
	Equal(t, "marks are bounded", len(m.young)+len(m.old) <= 2*marksPerGeneration, true)
	Equal(t, "another tag, under the floor", m.DeletedSince(before, otherTag), true)
	Equal(t, "another tag, over the floor", m.DeletedSince(m.Version()-marksPerGeneration, otherTag), false)
	Equal(t, "no tags", m.DeletedSince(before, nil), false)
}

func TestTagDeleteSupersedesOnlyEarlierEntriesWithTheTag(t *testing.T) {
	f := newFleet(t)
	writer := f.join(Config{Tombstones: new(Tombstones)})
	hears := f.join(Config{Tombstones: new(Tombstones)})
	asks := f.join(Config{Tombstones: new(Tombstones)})
	before := writer.Position()
	deleted := writer.write(Tags, deletedTag...)
	hears.hear(deleted)
	asks.catchUp()
	for name, in := range map[string]*instance{"writer": writer, "hint": hears, "answer": asks, "newcomer": f.join(Config{Tombstones: new(Tombstones)})} {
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
