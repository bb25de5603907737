package store_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

const (
	entryKey         keyid.ID = 0xa1a2a3a4a5a6a7a8
	entryFingerprint uint64   = 0xf1f2f3f4f5f6f7f8
)

var own = store.Fingerprints{Format1: entryFingerprint, Format2: entryFingerprint}

var sampleHeader = store.Header{
	Fingerprint: entryFingerprint,
	At:          invalidation.Position{Epoch: 0x1112131415161718, Seq: 0x21},
	Loaded:      0x3132,
	Expires:     0x414243,
	LoadTime:    0x5152 * time.Microsecond,
	Tags:        []keyid.ID{0x61, 0x7172737475767778},
}

func sealed(h store.Header, value string) []byte {
	entry := append(store.NewEntryBuffer(len(h.Tags), h.Flags, len(value)), value...)
	return h.Seal(entry, entryKey)
}

// format1 returns the entry as the first release wrote it.
func format1(h store.Header, value string) []byte {
	entry := slices.Delete(sealed(h, value), 52, 57)
	entry[0] = 1
	return withChecksum(entry)
}

// withChecksum recomputes the checksum of a changed entry.
func withChecksum(entry []byte) []byte {
	if len(entry) >= 5 {
		sum := crc32.Update(uint32(entryKey&math.MaxUint32), crc32.MakeTable(crc32.Castagnoli), entry[5:])
		binary.BigEndian.PutUint32(entry[1:], sum)
	}
	return entry
}

// Instances of different releases read each other's entries.
func TestEntryBytes(t *testing.T) {
	const zero = "0000000000000000"
	for _, c := range []struct {
		header     store.Header
		value, hex string
	}{
		{sampleHeader, "hi", "01" + "aa3ee32f" + "00" + "f1f2f3f4f5f6f7f8" + "1112131415161718" + "0000000000000021" +
			"0000000000003132" + "0000000000414243" + "00005152" + "0002" + "0000000000000061" + "7172737475767778" + "6869"},
		{store.Header{Fingerprint: entryFingerprint, Absent: true}, "",
			"01" + "6bc932a6" + "01" + "f1f2f3f4f5f6f7f8" + zero + zero + zero + zero + "00000000" + "0000"},
		{sampleHeader, "hi", "02" + "5b5cb97f" + "00" + "f1f2f3f4f5f6f7f8" + "1112131415161718" + "0000000000000021" +
			"0000000000003132" + "0000000000414243" + "00005152" + "0002" + "0000004b" + "00" +
			"0000000000000061" + "7172737475767778" + "6869"},
		{store.Header{Fingerprint: entryFingerprint, Absent: true}, "",
			"02" + "17fcadab" + "01" + "f1f2f3f4f5f6f7f8" + zero + zero + zero + zero + "00000000" + "0000" + "00000039" + "00"},
	} {
		if got := hex.EncodeToString(sealed(c.header, c.value)); c.hex[:2] == "02" && got != c.hex {
			t.Errorf("got  %s\nwant %s", got, c.hex)
		}
		entry, _ := hex.DecodeString(c.hex)
		h, value, err := store.Open(entry, entryKey, own)
		if err != nil || !reflect.DeepEqual(h, c.header) || string(value) != c.value {
			t.Errorf("got %+v, %q, %v", h, value, err)
		}
		if got := store.Epoch(entry); got != c.header.At.Epoch {
			t.Errorf("Epoch is %x", got)
		}
	}
}

func TestEachFormatHasItsOwnFingerprint(t *testing.T) {
	_, _, err1 := store.Open(format1(sampleHeader, "hi"), entryKey, store.Fingerprints{Format2: entryFingerprint})
	_, _, err2 := store.Open(sealed(sampleHeader, "hi"), entryKey, store.Fingerprints{Format1: entryFingerprint})
	if !errors.Is(err1, store.ErrOtherType) || !errors.Is(err2, store.ErrOtherType) {
		t.Errorf("got %v and %v", err1, err2)
	}
}

func TestOpenFindsItsOwnEntryAndSkipsUnknownFlags(t *testing.T) {
	theirs := sealed(store.Header{Fingerprint: 1}, "theirs")
	flagged := slices.Insert(sealed(sampleHeader, "ours"), 57, 0xaa, 0xbb)
	flagged[55] = byte(len(flagged))
	flagged[56] = 2
	for name, stored := range map[string][]byte{
		"first":           slices.Concat(sealed(sampleHeader, "ours"), theirs),
		"second":          slices.Concat(theirs, sealed(sampleHeader, "ours")),
		"format 1, after": slices.Concat(theirs, format1(sampleHeader, "ours")),
		"unknown flags":   withChecksum(flagged),
	} {
		h, value, err := store.Open(stored, entryKey, own)
		if err != nil || !reflect.DeepEqual(h, sampleHeader) || string(value) != "ours" {
			t.Errorf("%s: got %+v, %q, %v", name, h, value, err)
		}
	}
}

func TestEntryAtItsLimits(t *testing.T) {
	want := sampleHeader
	want.Tags = make([]keyid.ID, store.MaxTags)
	want.LoadTime = 100 * time.Hour
	h, value, err := store.Open(sealed(want, "hi"), entryKey, own)
	want.LoadTime = math.MaxUint32 * time.Microsecond
	if err != nil || !reflect.DeepEqual(h, want) || string(value) != "hi" {
		t.Errorf("got %v, %d tags, %q, %v", h.LoadTime, len(h.Tags), value, err)
	}
}

func TestOpenNoticesEveryBitFlipAndTruncation(t *testing.T) {
	entry := sealed(sampleHeader, "a value")
	for i := range entry {
		if _, _, err := store.Open(entry[:i:i], entryKey, own); !errors.Is(err, store.ErrDamaged) {
			t.Errorf("cut to %d bytes: %v", i, err)
		}
		for bit := range 8 {
			flipped := bytes.Clone(entry)
			flipped[i] ^= 1 << bit
			if _, _, err := store.Open(flipped, entryKey, own); err == nil {
				t.Errorf("Open accepted the entry with bit %d of byte %d flipped", bit, i)
			}
		}
	}
}

func TestOpenSaysWhy(t *testing.T) {
	changed := func(at int, to byte) []byte {
		entry := sealed(sampleHeader, "hi")
		entry[at] = to
		return withChecksum(entry)
	}
	ofOtherKey := store.NewEntryBuffer(2, store.Flags{}, 0)
	sampleHeader.Seal(ofOtherKey, entryKey+1)
	for name, c := range map[string]struct {
		entry []byte
		want  error
	}{
		"trailing byte":     {append(format1(sampleHeader, "hi"), 0), store.ErrDamaged},
		"forged length":     {changed(52, 0xff), store.ErrDamaged},
		"forged flags":      {changed(56, 0xff), store.ErrDamaged},
		"then rubbish":      {append(changed(6, 0), 2), store.ErrDamaged},
		"another key's":     {ofOtherKey, store.ErrDamaged},
		"forged tag count":  {changed(50, 0xff), store.ErrDamaged},
		"later format":      {changed(0, 3), store.ErrOtherType},
		"unknown kind":      {changed(5, 2), store.ErrOtherType},
		"other fingerprint": {changed(6, 0), store.ErrOtherType},
	} {
		if _, _, err := store.Open(c.entry, entryKey, own); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestRevisionTellsEntriesApart(t *testing.T) {
	seen := map[string]bool{store.Revision{}.String(): true}
	for _, entry := range [][]byte{{}, {0}, {0, 0}, sealed(sampleHeader, "a"), sealed(sampleHeader, "b")} {
		text := store.RevisionOf(entry).String()
		if seen[text] {
			t.Errorf("%x has the revision of another", entry)
		}
		seen[text] = true
	}
}

func TestRedisTimeArithmetic(t *testing.T) {
	const now, century = store.RedisTime(1_700_000_000_000_000), 100 * 365 * 24 * time.Hour
	if got := now.Add(time.Minute).Sub(now); got != time.Minute {
		t.Errorf("got %v", got)
	}
	ahead := store.RedisTime(math.MaxInt64).Sub(now)
	behind := now.Sub(math.MaxInt64)
	if ahead < century/2 || ahead > century || behind != -ahead {
		t.Errorf("a far clock is %v ahead and %v behind", ahead, behind)
	}
}

// FuzzOpen checks that Open accepts only what Seal could have written.
func FuzzOpen(f *testing.F) {
	f.Add(sealed(sampleHeader, "hi"))
	f.Add(sealed(store.Header{Fingerprint: entryFingerprint, Absent: true}, ""))
	f.Add(sealed(store.Header{Fingerprint: entryFingerprint, Inputs: sampleInputs}, "hi"))
	f.Add(format1(sampleHeader, "hi"))
	f.Add([]byte("not an entry"))
	f.Fuzz(func(t *testing.T, data []byte) {
		// Without a recomputed checksum, Open would reject nearly every input at once.
		for _, entry := range [][]byte{data, withChecksum(bytes.Clone(data))} {
			epoch := store.Epoch(entry)
			h, value, err := store.Open(entry, entryKey, own)
			if err != nil {
				continue
			}
			if entry[0] == 2 && (entry[56] > 0 || binary.BigEndian.Uint64(entry[6:]) != entryFingerprint) {
				continue // Seal writes neither unknown flags nor a second entry.
			}
			reproduced := bytes.HasPrefix(entry, sealed(h, string(value))) || bytes.Equal(entry, format1(h, string(value)))
			if epoch != h.At.Epoch || !reproduced {
				t.Errorf("%x opens as %+v, %x", entry, h, value)
			}
		}
	})
}
