package cache_test

import (
	"encoding/hex"
	"fmt"
	"math"
	"regexp"
	"testing"
	"time"

	"github.com/corral/corral/cache"
	. "github.com/corral/corral/internal/testenv/redistest"
)

// These are format 1 as it stands in Redis. Later releases must go on reading it,
// and writing what this one reads.

const (
	idOfTag   = "50792cd687c248cb" // "tag of 7"
	idOfKey   = "c3d31922c50b1b63" // "k"
	epoch1    = "4000000000000000"
	tagRecord = "t " + epoch1 + " 2 aaaaaaaaaaaa bbbbbbbbbbbb " + idOfTag
)

func (f *fleet) plantLedger() {
	Must(f.t, f.admin.HSet(ctx, f.ledgerKey(),
		"epoch", epoch1, "head", 2, "stamp", "bbbbbbbbbbbb", "tail", 1, "size", 7,
		"r1", "c "+epoch1+" 1 0 aaaaaaaaaaaa ", "r2", tagRecord,
		"marked", 2, "thead", 1, "ttail", 1, "tsize", 4, "t1", tagRecord,
	).Err())
}

func TestStoredEntriesAndLedgerOpen(t *testing.T) {
	f := oneServer(t)
	f.plantLedger()
	for key, entry := range map[string]string{ // the value 5, loaded at record 1, fresh until 2096
		"7": "01ca0ae42700de1a2a5f80c055d8000e35fa931a0000000000000000000100060a24181e4000000e35fa931a000000000000000279be8454cdc89f3850792cd687c248cb0005",
		"8": "011f720f6c00de1a2a5f80c055d8000e35fa931a0000000000000000000100060a24181e4000000e35fa931a000000000000000279be8454cdc89f38bd216ba5a85f939e0005",
	} {
		bytes, err := hex.DecodeString(entry)
		Must(t, err)
		f.admin.Set(ctx, f.entryKey(key), bytes, time.Hour)
	}
	a := f.start(tagged(options{TTL: math.MaxInt64})) // a shorter one would apply to them
	Equal(t, "the entry", a.read("8"), 5)
	Equal(t, "the entry whose tag was deleted", a.read("7"), 0)
	Equal(t, "bad entries", a.Stats().BadEntries, 0)
}

func TestLedgerLockAndHintAsWritten(t *testing.T) {
	f := oneServer(t)
	f.plantLedger()
	hints := f.admin.Subscribe(ctx, f.prefix+":hints")
	defer hints.Close()
	_, err := hints.Receive(ctx)
	Must(t, err)
	a := f.start(options{Strict: true})
	a.update("k")

	ledger := f.admin.HGetAll(ctx, f.ledgerKey()).Val()
	record := "k " + epoch1 + " 3 bbbbbbbbbbbb " + ledger["stamp"] + " " + idOfKey
	Equal(t, "ledger", fmt.Sprintf("%s|%s|%s|%s", ledger["head"], ledger["tail"], ledger["size"], ledger["r3"]), "3|1|11|"+record)
	matches(t, ledger["stamp"]+"|"+ledger["readers"]+"|"+ledger["l"+ledger["readers"][1:]], `^[0-9a-f]{12}\| \w{16}\|\d{13} [0-3]$`)
	hint := "c a"
	for hint == "c a" {
		hint = Receive(t, hints.Channel()).Payload
	}
	Equal(t, "hint", hint, "c r "+record)

	load := a.holdLoad("k")
	matches(t, f.lock("k"), `^- 0 0 \w+\.\d+\.\d+$`)
	load.finish(errLoad)
	matches(t, f.lock("k"), `^- 1 \d{13} $`)
}

func matches(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Fatalf("%q does not match %s", text, pattern)
	}
}

// Format 2, which later releases must go on reading too.
func TestEntryOfFormat2AsWritten(t *testing.T) {
	type key struct{ Tenant, User int }
	f := oneServer(t)
	Must(t, newCache(t, f.start(options{}), "k", cache.Options[key, int]{}).Set(ctx, key{1, 2}, 5))
	entry := hex.EncodeToString([]byte(f.admin.Get(ctx, f.prefix+":{k:1:2}").Val()))
	const fingerprint = "f9fe4d506b15bade"
	matches(t, entry, `^02.{8}00`+fingerprint+`.{72}0000`+"0000003b"+"00"+"0005$")
}
