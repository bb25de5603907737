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

// These tests pin the formats that are stored in Redis. Later releases must go on reading them, and
// must write what this release can read.

const (
	idOfTag   = "50792cd687c248cb" // This is the ID of the tag "tag of 7".
	idOfKey   = "c3d31922c50b1b63" // This is the ID of the key "k".
	epoch1    = "4000000000000000"
	tagRecord = "t " + epoch1 + " 2 aaaaaaaaaaaa bbbbbbbbbbbb " + idOfTag
)

// plantLog stores an invalidation log of two records: a Clear, and a DeleteTags of "tag of 7".
func (f *fleet) plantLog() {
	Must(f.t, f.admin.HSet(ctx, f.logKey(),
		"epoch", epoch1, "head", 2, "stamp", "bbbbbbbbbbbb", "tail", 1, "size", 7,
		"r1", "c "+epoch1+" 1 0 aaaaaaaaaaaa ", "r2", tagRecord,
		"marked", 2, "thead", 1, "ttail", 1, "tsize", 4, "t1", tagRecord,
	).Err())
}

func TestEntriesOfFormat1AndTheirLogAreRead(t *testing.T) {
	f := oneServer(t)
	f.plantLog()
	// Each entry has the value 5, was loaded at record 1, and is fresh until 2096.
	for key, entry := range map[string]string{
		"7": "01ca0ae42700de1a2a5f80c055d8000e35fa931a0000000000000000000100060a24181e4000000e35fa931a0000000000000002" +
			"79be8454cdc89f3850792cd687c248cb0005",
		"8": "011f720f6c00de1a2a5f80c055d8000e35fa931a0000000000000000000100060a24181e4000000e35fa931a0000000000000002" +
			"79be8454cdc89f38bd216ba5a85f939e0005",
	} {
		bytes, err := hex.DecodeString(entry)
		Must(t, err)
		f.admin.Set(ctx, f.entryKey(key), bytes, time.Hour)
	}
	// A shorter TTL would also apply to the stored entries.
	a := f.start(tagged(options{TTL: math.MaxInt64}))
	Equal(t, "the entry", a.read("8"), 5)
	Equal(t, "the entry whose tag was deleted", a.read("7"), 0)
	Equal(t, "bad entries", a.Stats().BadEntries, 0)
}

func TestLogLockAndNotificationAsWritten(t *testing.T) {
	f := oneServer(t)
	f.plantLog()
	notifications := f.admin.Subscribe(ctx, f.prefix+":hints")
	defer notifications.Close()
	_, err := notifications.Receive(ctx)
	Must(t, err)
	a := f.start(options{Strict: true})
	a.update("k")

	log := f.admin.HGetAll(ctx, f.logKey()).Val()
	record := "k " + epoch1 + " 3 bbbbbbbbbbbb " + log["stamp"] + " " + idOfKey
	Equal(t, "log", fmt.Sprintf("%s|%s|%s|%s", log["head"], log["tail"], log["size"], log["r3"]), "3|1|11|"+record)
	wantMatch(t, log["stamp"]+"|"+log["readers"]+"|"+log["l"+log["readers"][1:]], `^[0-9a-f]{12}\| \w{16}\|\d{13} [0-3]$`)
	notification := "c a"
	for notification == "c a" {
		notification = Receive(t, notifications.Channel()).Payload
	}
	Equal(t, "notification", notification, "c r "+record)

	load := a.holdLoad("k")
	wantMatch(t, f.lock("k"), `^- 0 0 \w+\.\d+\.\d+$`)
	load.finish(errLoad)
	wantMatch(t, f.lock("k"), `^- 1 \d{13} $`)
}

func wantMatch(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Fatalf("%q does not match %s", text, pattern)
	}
}

func TestEntryOfFormat2AsWritten(t *testing.T) {
	type key struct{ Tenant, User int }
	f := oneServer(t)
	Must(t, newCache(t, f.start(options{}), "k", cache.Options[key, int]{}).Set(ctx, key{1, 2}, 5))
	entry := hex.EncodeToString([]byte(f.admin.Get(ctx, f.prefix+":{k:1:2}").Val()))
	const fingerprint = "f9fe4d506b15bade"
	wantMatch(t, entry, `^02.{8}00`+fingerprint+`.{72}0000`+"0000003b"+"00"+"0005$")
}
