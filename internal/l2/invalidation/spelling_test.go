package invalidation

import (
	"testing"
	"time"

	"github.com/corral/corral/internal/keys/keyid"
	. "github.com/corral/corral/internal/testenv/redistest"
)

const briefLag = 20 * time.Millisecond

func spelling(name string, maxLag, life time.Duration) Config {
	return Config{MaxLag: maxLag, KeyFormat: KeyFormat{Name: name, Life: life}}
}

// outliveBriefLag lets the spelling of an instance with that MaxLag go out of use.
func outliveBriefLag() { time.Sleep(2 * briefLag) }

func TestOnlyAnotherSpellingMakesAWriteClear(t *testing.T) {
	f := newFleet(t)
	a := f.join(spelling("a", time.Hour, time.Hour))
	tool := f.join(Config{})
	f.join(spelling("a", time.Minute, time.Minute))
	Equal(t, "beside its like and a tool", a.write(Keys, 1).Cleared, false)

	b := f.join(spelling("b", time.Hour, time.Hour))
	for range 2 {
		Equal(t, "the first spelling", a.write(Keys, 1).Cleared, true)
		Equal(t, "the second spelling", b.write(Keys, 1).Cleared, true)
	}
	Equal(t, "tags", a.write(Tags, 1).Cleared, false)
	Equal(t, "a tool", tool.write(Keys, 1).Cleared, false)
}

func TestSpellingStaysListedWhileItMayHaveEntries(t *testing.T) {
	for name, test := range map[string]struct {
		spelling KeyFormat
		setFor   time.Duration
		clears   bool
	}{
		"its entries have expired":   {spelling: KeyFormat{Name: "old"}},
		"its entries live on":        {spelling: KeyFormat{Name: "old", Life: time.Hour}, clears: true},
		"a load may yet store":       {spelling: KeyFormat{Name: "old", LoadTime: time.Hour}, clears: true},
		"one entry has a longer TTL": {spelling: KeyFormat{Name: "old"}, setFor: time.Hour, clears: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			old := f.join(Config{MaxLag: briefLag, KeyFormat: test.spelling})
			Must(t, old.AppendKeys([]keyid.ID{1}, test.setFor, false).Send())
			next := f.join(spelling("new", time.Hour, time.Hour))
			outliveBriefLag()
			Equal(t, "the first write clears", next.write(Keys, 1).Cleared, test.clears)
			Equal(t, "the second write clears", next.write(Keys, 1).Cleared, false)
		})
	}
}

func TestSetRenewsTheSpellingOfAnInstanceThatHasNotAsked(t *testing.T) {
	f := newFleet(t)
	idle := f.join(spelling("old", briefLag, time.Hour))
	listed := f.admin.HGet(ctx, key, "spellings").Val()
	outliveBriefLag()
	Must(t, idle.AppendKeys([]keyid.ID{1}, time.Hour, false).Send())
	Equal(t, "renewed", f.admin.HGet(ctx, key, "spellings").Val() > listed, true)
}

func TestInstanceThatWasNotListedClearsOnItsReturn(t *testing.T) {
	f := newFleet(t)
	cutOff := f.join(spelling("a", briefLag, time.Hour))
	writer := f.join(spelling("b", time.Hour, time.Hour))
	outliveBriefLag()
	cutOff.hear(writer.write(Keys, 1))
	missed := writer.write(Keys, 2) // The instance may have loaded that key since the Clear.
	Equal(t, "clears", missed.Cleared, false)
	cutOff.write(Tags, 3)
	cutOff.catchUp()
	Equal(t, "the epoch rose", cutOff.Position().Epoch > missed.At.Epoch, true)
}

func TestLoneSpellingThatLapsesClearsNothing(t *testing.T) {
	f := newFleet(t)
	in := f.join(spelling("a", briefLag, 0))
	outliveBriefLag()
	in.catchUp()
	in.wantDrops("")
}
