package store_test

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"reflect"
	"testing"

	"github.com/corral/corral/internal/keys/keyid"
	"github.com/corral/corral/internal/l2/invalidation"
	"github.com/corral/corral/internal/l2/store"
)

var sampleInputs = []store.InputSet{
	{
		Cache: "a", At: invalidation.Position{Epoch: 0x81, Seq: 0x82}, Loaded: 0x83,
		Keys: []keyid.ID{0x91, 0x92}, Tags: []keyid.ID{0x93}, Texts: []string{"k", ""},
	},
	{Cache: "b"},
}

// Later releases must go on reading these bytes.
func TestDerivedProvisionalEntryAsWritten(t *testing.T) {
	h := store.Header{Fingerprint: entryFingerprint, Tags: []keyid.ID{0x61}, Recheck: 0x7172, Inputs: sampleInputs}
	entry := sealed(h, "hi")
	const (
		flags  = "0a" + "0000" + "0000000000007172"
		tags   = "0000000000000061"
		first  = "0161" + "0000000000000081" + "0000000000000082" + "0000000000000083"
		keys   = "0002" + "0000000000000091" + "0000000000000092" + "0001" + "0000000000000093" + "0002" + "016b" + "00"
		second = "0162" + "0000000000000000" + "0000000000000000" + "0000000000000000" + "0000" + "0000" + "0000"
	)
	const want = flags + tags + "02" + first + keys + second + "6869"
	if got := hex.EncodeToString(entry[56:]); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if entry[0] != 2 || entry[5] != 0x80 {
		t.Errorf("got format %d and kind %#x", entry[0], entry[5])
	}
}

func TestInputsAndRecheckComeBack(t *testing.T) {
	for _, flags := range []store.Flags{{}, {OwnTTL: true}, {Checked: true}} {
		for _, recheck := range []store.RedisTime{0, 0x7172} {
			for _, inputs := range [][]store.InputSet{nil, sampleInputs} {
				want := sampleHeader
				want.Flags = flags
				want.Absent = flags.OwnTTL
				want.Recheck = recheck
				want.Inputs = inputs
				entry := sealed(want, "hi")
				got, value, err := store.Open(entry, entryKey, own)
				if err != nil || string(value) != "hi" || !reflect.DeepEqual(got, want) {
					t.Errorf("got %+v, %q and %v, want %+v", got, value, err, want)
				}
				if store.MayBeDerived(entry) != (inputs != nil) || !store.MayBeDerived(append(entry, entry...)) {
					t.Errorf("MayBeDerived is wrong for %+v", want)
				}
			}
		}
	}
}

func TestTruncatedInputsAreDamage(t *testing.T) {
	whole := sealed(store.Header{Fingerprint: entryFingerprint, Inputs: sampleInputs}, "")
	for length := 57; length < len(whole); length++ {
		entry := append([]byte(nil), whole[:length]...)
		binary.BigEndian.PutUint32(entry[52:], uint32(length))
		if _, _, err := store.Open(withChecksum(entry), entryKey, own); !errors.Is(err, store.ErrDamaged) {
			t.Errorf("the first %d bytes give %v", length, err)
		}
	}
}
