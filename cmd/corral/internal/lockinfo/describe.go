package lockinfo

import (
	"cmp"
	"context"
	_ "embed" // for the scripts
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/keys/lockname"
)

const (
	maxFields     = 10_001 // the readers that are read at once, and the mode
	maxOwnerBytes = 256
	maxHolds      = 1000 // of one reader, whose leases are read
)

var (
	//go:embed describe.lua
	describeLua string
	//go:embed markers.lua
	markersLua string
)

// Describe looks at the lock called name. A key that is no lock is not an error: its Kind says so.
func Describe(ctx context.Context, rdb redis.UniversalClient, name string) (Info, error) {
	n, err := lockname.Parse(name)
	if err != nil {
		return Info{}, err
	}
	keys := append([]string{name, n.Counter(), n.Wanted()}, n.FairKeys()[:3]...)
	reply, err := rdb.Eval(ctx, describeLua, keys, MaxListed, maxFields, maxOwnerBytes).Slice()
	if err == nil && len(reply) != 8 {
		err = fmt.Errorf("a reply of %d parts", len(reply))
	}
	if err != nil {
		return Info{}, fmt.Errorf("reading lock %q: %w", name, err)
	}
	info := infoOf(name, reply)
	if err := info.readLeases(ctx, rdb, n); err != nil {
		return Info{}, fmt.Errorf("reading the readers of lock %q: %w", name, err)
	}
	info.InstanceErr = info.readInstances(ctx, rdb)
	info.Listeners = listeners(ctx, rdb, n)
	return info, nil
}

// as returns a part of a reply, or zero if it has another type.
func as[T any](part any) T {
	v, _ := part.(T)
	return v
}

// infoOf reads the reply of describe.lua.
func infoOf(name string, reply []any) Info {
	info := Info{Name: name, Kind: Free, Left: timeLeft(as[int64](reply[1])), QueueLength: int(as[int64](reply[6]))}
	info.Token, _ = strconv.ParseInt(as[string](reply[4]), 10, 64)
	if id := as[string](reply[5]); id != "" {
		info.Writer = new(ownerOf(id))
	}
	for pair := range slices.Chunk(as[[]any](reply[7]), 2) {
		info.Queue = append(info.Queue, Waiter{ownerOf(as[string](pair[0])), pair[1] == int64(1)})
	}

	switch words := as[[]any](reply[3]); reply[0] {
	case "none":
		return info
	case "string":
		info.Kind = Simple
		info.HolderCount = 1
		info.Holders = []Holder{{Owner: ownerOf(as[string](words[0])), Count: 1, Left: info.Left}}
		if info.Holders[0].Origin == Java {
			info.Holders[0].Origin = Unknown // Redisson has no such lock
		}
	case "hash":
		info.Kind = info.readHash(int(as[int64](reply[2])), words)
	default:
		info.Kind = NotALock
	}
	info.Doubtful = !slices.ContainsFunc(info.Holders, func(h Holder) bool { return h.Origin != Unknown }) && info.HolderCount < maxFields
	if info.Kind == NotALock || info.Doubtful && info.Left < 0 {
		return Info{Name: name, Kind: NotALock, Left: info.Left}
	}
	info.Holders = info.Holders[:min(len(info.Holders), MaxListed)]
	return info
}

// readHash fills in the holders from a hash's fields and values, and returns its kind.
func (i *Info) readHash(fields int, words []any) Kind {
	var mode Kind
	for pair := range slices.Chunk(words, 2) {
		field, value := as[string](pair[0]), as[string](pair[1])
		if field == "mode" && (Kind(value) == Read || Kind(value) == Write) {
			mode = Kind(value)
			continue
		}
		count, err := strconv.ParseInt(value, 10, 64)
		if err != nil || count < 1 || !strings.Contains(field, ":") {
			return NotALock
		}
		i.Holders = append(i.Holders, Holder{Owner: ownerOf(field), Count: count, Left: i.Left})
	}
	i.HolderCount = fields
	switch {
	case mode != "":
		i.HolderCount--
		i.takeSides()
		return mode
	case fields > 1:
		return NotALock
	case i.QueueLength > 0:
		return Fair
	case i.Token != 0:
		return Fenced
	}
	return Reentrant
}

func (i *Info) takeSides() {
	for n, h := range i.Holders {
		i.Holders[n].Side = Read
		if strings.HasSuffix(h.ID, lockname.WriterSuffix) {
			i.Holders[n].Side = Write
		}
	}
	slices.SortFunc(i.Holders, func(a, b Holder) int { return cmp.Or(cmp.Compare(b.Side, a.Side), cmp.Compare(a.ID, b.ID)) })
}

// readLeases gives each reader the time left of its longest hold. Each of a Java reader's
// re-entries has a lease of its own.
func (i *Info) readLeases(ctx context.Context, rdb redis.UniversalClient, n lockname.Name) error {
	var readerOf []*Holder // for each marker
	keys := []string{n.Key}
	for at := range i.Holders {
		reader := &i.Holders[at]
		if reader.Side != Read {
			continue
		}
		reader.Left = 0
		for hold := range min(reader.Count, maxHolds) {
			readerOf = append(readerOf, reader)
			keys = append(keys, n.Marker(reader.ID, strconv.FormatInt(hold+1, 10)))
		}
	}
	if len(readerOf) == 0 {
		return nil
	}
	left, err := rdb.Eval(ctx, markersLua, keys).Int64Slice()
	for at := range min(len(left), len(readerOf)) {
		readerOf[at].Left = max(readerOf[at].Left, timeLeft(left[at]))
	}
	return err
}

// timeLeft reads a PTTL.
func timeLeft(ms int64) time.Duration {
	const noKey, longest = -2, int64(1<<63-1) / int64(time.Millisecond)
	if ms == noKey {
		return 0
	}
	return time.Duration(min(ms, longest)) * time.Millisecond
}
