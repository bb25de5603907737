package store

import (
	"encoding/hex"
	"regexp"
	"time"

	"github.com/corral/corral/internal/redisx"
)

var instanceInToken = regexp.MustCompile(`^[[:alnum:]]+_\d+_(\w+)\..*|.*`)

// A Snapshot is all that Redis has of a key.
type Snapshot struct {
	Exists bool          // there is something at the entry's key, of any type
	Stored []byte        // its string
	Life   time.Duration // until Redis drops that
	Now    RedisTime

	Loading  bool          // the load lock is held
	Loader   string        // by this Instance; "" for a release that does not say
	LockLeft time.Duration // unless it is renewed
	Failures int64         // of loads in a row
}

// Inspect takes a Snapshot.
func (s *Store) Inspect(key *Key) redisx.Op { return redisx.Op{Call: &s.inspect, Keys: key.redis[:]} }

// ParseSnapshot reads the outcome of an Inspect.
func ParseSnapshot(op *redisx.Op) (Snapshot, error) {
	f, _ := op.Reply.([]any)
	if op.Err != nil {
		return Snapshot{}, op.Err
	} else if len(f) != 6 {
		return Snapshot{}, errBadReply
	}
	left := func(i int) time.Duration { return time.Duration(max(item[int64](f, i), 0)) * time.Millisecond }
	token := item[string](f, 2)
	loader, _ := hex.DecodeString(instanceInToken.ReplaceAllString(token, "$1"))
	return Snapshot{
		Exists: item[int64](f, 1) != -2, Stored: []byte(item[string](f, 0)), Life: left(1), Now: RedisTime(item[int64](f, 5)),
		Loading: token != "", Loader: string(loader), LockLeft: left(3), Failures: item[int64](f, 4),
	}, nil
}

// A Variant is one of the entries in a key's string.
type Variant struct {
	Header
	Format, Size int
	Own          bool   // it has the cache's own fingerprint
	Value        []byte // the codec's
}

// Variants returns the entries in key's string, up to any that gives an error.
func Variants(stored []byte, key *Key, own Fingerprints) (all []Variant, _ error) {
	for len(stored) > 0 {
		entry, atTags, err := first(stored, key.ID)
		if err != nil {
			return all, err
		} else if !knownFormat(entry, atTags) {
			return all, ErrOtherType
		}
		v := Variant{Format: int(entry[atVersion]), Size: len(entry), Own: own.match(entry)}
		if v.Header, v.Value, err = parse(entry, atTags); err != nil {
			return all, err
		}
		all, stored = append(all, v), stored[len(entry):]
	}
	return all, nil
}
