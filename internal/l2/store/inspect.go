package store

import (
	"encoding/hex"
	"regexp"
	"time"

	"github.com/corral/corral/internal/redisx"
)

// instanceInToken matches every token. Its group is the instance's name in hex, if there is one.
var instanceInToken = regexp.MustCompile(`^[[:alnum:]]+_\d+_(\w+)\..*|.*`)

// A Snapshot is everything that Redis has for one key.
type Snapshot struct {
	Exists bool          // Exists means that the entry's Redis key exists, with any type.
	Stored []byte        // Stored is the string at that key.
	Life   time.Duration // Life is the time until Redis expires that key.
	Now    RedisTime

	Loading  bool          // Loading means that the load lock is held.
	Loader   string        // Loader is the holder's Config.Instance, or "" if its token has none.
	LockLeft time.Duration // LockLeft is what remains of the holder's lease.
	Failures int64         // Failures counts the loads that have failed in a row.
}

// Inspect returns an op that reads a Snapshot.
func (s *Store) Inspect(key *Key) redisx.Op {
	return redisx.Op{Call: &s.inspect, Keys: key.entryAndLock()}
}

// ParseSnapshot parses the result of an Inspect.
func ParseSnapshot(op *redisx.Op) (Snapshot, error) {
	if op.Err != nil {
		return Snapshot{}, op.Err
	}
	reply, _ := op.Reply.([]any)
	if len(reply) != 6 {
		return Snapshot{}, errBadReply
	}

	const pttlOfMissingKey = -2
	entryPTTL := item[int64](reply, 1)
	token := item[string](reply, 2)
	lockPTTL := item[int64](reply, 3)
	loader, _ := hex.DecodeString(instanceInToken.ReplaceAllString(token, "$1"))
	return Snapshot{
		Exists:   entryPTTL != pttlOfMissingKey,
		Stored:   []byte(item[string](reply, 0)),
		Life:     time.Duration(max(entryPTTL, 0)) * time.Millisecond,
		Now:      RedisTime(item[int64](reply, 5)),
		Loading:  token != "",
		Loader:   string(loader),
		LockLeft: time.Duration(max(lockPTTL, 0)) * time.Millisecond,
		Failures: item[int64](reply, 4),
	}, nil
}

// A StoredEntry is one of the entries in a key's string. Each version of the program has its own.
type StoredEntry struct {
	Header
	Format, Size int
	Own          bool   // Own means that the entry has this cache's fingerprint.
	Value        []byte // Value is the codec's bytes.
}

// ParseEntries returns the entries in key's string. With an error, it returns those before the
// first that it cannot read.
func ParseEntries(stored []byte, key *Key, own Fingerprints) (all []StoredEntry, _ error) {
	for len(stored) > 0 {
		entry, atTags, err := firstEntry(stored, key.ID)
		if err != nil {
			return all, err
		}
		if !knownFormat(entry, atTags) {
			return all, ErrOtherType
		}
		header, value, err := parseEntry(entry, atTags)
		if err != nil {
			return all, err
		}
		all = append(all, StoredEntry{header, int(entry[atFormat]), len(entry), own.match(entry), value})
		stored = stored[len(entry):]
	}
	return all, nil
}
