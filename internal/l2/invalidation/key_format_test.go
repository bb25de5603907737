package invalidation

import (
	"testing"
	"time"

	"github.com/corral/corral/internal/keys/keyid"
	. "github.com/corral/corral/internal/testenv/redistest"
)

const briefLag = 20 * time.Millisecond

func withKeyFormat(name string, maxLag, life time.Duration) Config {
	return Config{MaxLag: maxLag, KeyFormat: KeyFormat{Name: name, Life: life}}
}

// outliveBriefLag lets the key format of an instance with that MaxLag go out of use.
func outliveBriefLag() { time.Sleep(2 * briefLag) }

func TestOnlyAnotherKeyFormatMakesAWriteClear(t *testing.T) {
	f := newFleet(t)
	a := f.join(withKeyFormat("a", time.Hour, time.Hour))
	tool := f.join(Config{})
	f.join(withKeyFormat("a", time.Minute, time.Minute))
	Equal(t, "beside the same format and a tool", a.write(Keys, 1).Cleared, false)

	b := f.join(withKeyFormat("b", time.Hour, time.Hour))
	for range 2 {
		Equal(t, "the first key format", a.write(Keys, 1).Cleared, true)
		Equal(t, "the second key format", b.write(Keys, 1).Cleared, true)
	}
	Equal(t, "tags", a.write(Tags, 1).Cleared, false)
	Equal(t, "a tool", tool.write(Keys, 1).Cleared, false)
}

func TestKeyFormatStaysListedWhileItMayHaveEntries(t *testing.T) {
	for name, test := range map[string]struct {
		format KeyFormat
		setFor time.Duration
		clears bool
	}{
		"its entries have expired":   {format: KeyFormat{Name: "old"}},
		"its entries live on":        {format: KeyFormat{Name: "old", Life: time.Hour}, clears: true},
		"a load may yet store":       {format: KeyFormat{Name: "old", LoadTime: time.Hour}, clears: true},
		"one entry has a longer TTL": {format: KeyFormat{Name: "old"}, setFor: time.Hour, clears: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			old := f.join(Config{MaxLag: briefLag, KeyFormat: test.format})
			Must(t, old.AppendKeys([]keyid.ID{1}, test.setFor, false).Send())
			next := f.join(withKeyFormat("new", time.Hour, time.Hour))
			outliveBriefLag()
			Equal(t, "the first write clears", next.write(Keys, 1).Cleared, test.clears)
			Equal(t, "the second write clears", next.write(Keys, 1).Cleared, false)
		})
	}
}

func TestSetRenewsTheKeyFormatOfAnInstanceThatHasNotPolled(t *testing.T) {
	f := newFleet(t)
	idle := f.join(withKeyFormat("old", briefLag, time.Hour))
	listed := f.admin.HGet(ctx, key, "spellings").Val()
	outliveBriefLag()
	Must(t, idle.AppendKeys([]keyid.ID{1}, time.Hour, false).Send())
	Equal(t, "renewed", f.admin.HGet(ctx, key, "spellings").Val() > listed, true)
}

func TestInstanceThatWasNotListedClearsOnItsReturn(t *testing.T) {
	f := newFleet(t)
	cutOff := f.join(withKeyFormat("a", briefLag, time.Hour))
	writer := f.join(withKeyFormat("b", time.Hour, time.Hour))
	outliveBriefLag()
	cutOff.receive(writer.write(Keys, 1))
	missed := writer.write(Keys, 2) // The instance may have loaded that key since the Clear.
	Equal(t, "clears", missed.Cleared, false)
	cutOff.write(Tags, 3)
	cutOff.catchUp()
	Equal(t, "the epoch rose", cutOff.Position().Epoch > missed.At.Epoch, true)
}

func TestLoneKeyFormatThatExpiresClearsNothing(t *testing.T) {
	f := newFleet(t)
	in := f.join(withKeyFormat("a", briefLag, 0))
	outliveBriefLag()
	in.catchUp()
	in.wantDrops("")
}
