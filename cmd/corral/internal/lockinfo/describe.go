package lockinfo

import (
	"cmp"
	"context"
	_ "embed" // The scripts are embedded.
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/keys/lockname"
)

// These limits bound what Describe reads, since the key may hold any data.
const (
	maxFields         = 10_001 // This allows for 10,000 readers and the mode.
	maxOwnerBytes     = 256
	maxHoldsPerReader = 1000
)

// These are the indexes of the parts of describe.lua's reply.
const (
	replyType = iota
	replyTTL
	replyFieldCount
	replyContents
	replyToken
	replyWriter
	replyQueueLength
	replyQueue
	replyParts
)

var (
	//go:embed describe.lua
	describeLua string
	//go:embed markers.lua
	markersLua string
)

// Describe reads the lock called name. A key that is not a lock gives NotALock, and no error.
func Describe(ctx context.Context, rdb redis.UniversalClient, name string) (Info, error) {
	names, err := lockname.Parse(name)
	if err != nil {
		return Info{}, err
	}
	keys := append([]string{name, names.Counter(), names.WaitingWriter()}, names.FairKeys()[:3]...)
	reply, err := rdb.Eval(ctx, describeLua, keys, MaxListed, maxFields, maxOwnerBytes).Slice()
	if err == nil && len(reply) != replyParts {
		err = fmt.Errorf("a reply of %d parts", len(reply))
	}
	if err != nil {
		return Info{}, fmt.Errorf("reading lock %q: %w", name, err)
	}

	info := parseReply(name, reply)
	if err := info.readReaderLeases(ctx, rdb, names); err != nil {
		return Info{}, fmt.Errorf("reading the readers of lock %q: %w", name, err)
	}
	info.InstanceErr = info.readInstances(ctx, rdb)
	info.Listeners = countListeners(ctx, rdb, names)
	return info, nil
}

// as returns a part of a reply as a T, or the zero T if it has another type.
func as[T any](part any) T {
	v, _ := part.(T)
	return v
}

// parseReply converts the reply of describe.lua into an Info.
func parseReply(name string, reply []any) Info {
	info := Info{Name: name, Kind: Free, Left: parseTTL(as[int64](reply[replyTTL]))}
	info.Token, _ = strconv.ParseInt(as[string](reply[replyToken]), 10, 64)
	if id := as[string](reply[replyWriter]); id != "" {
		info.Writer = new(parseOwner(id))
	}
	info.QueueLength = int(as[int64](reply[replyQueueLength]))
	for pair := range slices.Chunk(as[[]any](reply[replyQueue]), 2) {
		info.Queue = append(info.Queue, Waiter{Owner: parseOwner(as[string](pair[0])), Overdue: pair[1] == int64(1)})
	}

	contents := as[[]any](reply[replyContents])
	switch reply[replyType] {
	case "none":
		return info
	case "string":
		owner := parseOwner(as[string](contents[0]))
		if owner.Origin == Java {
			owner.Origin = Unknown // Redisson has no lock that is a string.
		}
		info.Kind = Simple
		info.HolderCount = 1
		info.Holders = []Holder{{Owner: owner, Count: 1, Left: info.Left}}
	case "hash":
		info.Kind = info.parseHash(int(as[int64](reply[replyFieldCount])), contents)
	default:
		info.Kind = NotALock
	}

	hasKnownOwner := slices.ContainsFunc(info.Holders, func(h Holder) bool { return h.Origin != Unknown })
	info.Doubtful = !hasKnownOwner && info.HolderCount < maxFields
	if info.Kind == NotALock || (info.Doubtful && info.Left < 0) {
		return Info{Name: name, Kind: NotALock, Left: info.Left}
	}
	info.Holders = info.Holders[:min(len(info.Holders), MaxListed)]
	return info
}

// parseHash fills in the holders from a hash's fields and values, and returns the lock's kind.
func (i *Info) parseHash(fieldCount int, contents []any) Kind {
	var mode Kind
	for pair := range slices.Chunk(contents, 2) {
		field, value := as[string](pair[0]), as[string](pair[1])
		if field == "mode" && (Kind(value) == Read || Kind(value) == Write) {
			mode = Kind(value)
			continue
		}
		count, err := strconv.ParseInt(value, 10, 64)
		if err != nil || count < 1 || !strings.Contains(field, ":") {
			return NotALock
		}
		i.Holders = append(i.Holders, Holder{Owner: parseOwner(field), Count: count, Left: i.Left})
	}

	i.HolderCount = fieldCount
	switch {
	case mode != "":
		i.HolderCount--
		i.assignSides()
		return mode
	case fieldCount > 1:
		return NotALock
	case i.QueueLength > 0:
		return Fair
	case i.Token != 0:
		return Fenced
	}
	return Reentrant
}

// assignSides sets the Side of each holder of a read-write lock, and sorts the writer first.
func (i *Info) assignSides() {
	for n, h := range i.Holders {
		i.Holders[n].Side = Read
		if strings.HasSuffix(h.ID, lockname.WriterSuffix) {
			i.Holders[n].Side = Write
		}
	}
	slices.SortFunc(i.Holders, func(a, b Holder) int { return cmp.Or(cmp.Compare(b.Side, a.Side), cmp.Compare(a.ID, b.ID)) })
}

// readReaderLeases sets each reader's Left to the lease of its longest hold. Each re-entry of a
// Java reader is a hold with a marker key of its own, whose TTL is the lease.
func (i *Info) readReaderLeases(ctx context.Context, rdb redis.UniversalClient, names lockname.Name) error {
	var readerOfMarker []*Holder
	keys := []string{names.Key}
	for n := range i.Holders {
		reader := &i.Holders[n]
		if reader.Side != Read {
			continue
		}
		reader.Left = 0
		for hold := range min(reader.Count, maxHoldsPerReader) {
			readerOfMarker = append(readerOfMarker, reader)
			keys = append(keys, names.ReadMarker(reader.ID, strconv.FormatInt(hold+1, 10)))
		}
	}
	if len(readerOfMarker) == 0 {
		return nil
	}

	ttls, err := rdb.Eval(ctx, markersLua, keys).Int64Slice()
	for n := range min(len(ttls), len(readerOfMarker)) {
		readerOfMarker[n].Left = max(readerOfMarker[n].Left, parseTTL(ttls[n]))
	}
	return err
}

// parseTTL converts a reply to PTTL. It returns zero if the key does not exist.
func parseTTL(ms int64) time.Duration {
	const noKey = -2
	if ms == noKey {
		return 0
	}
	return time.Duration(min(ms, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
}

// countListeners returns the number of subscribers to a lock's releases, or -1 if that fails.
func countListeners(ctx context.Context, rdb redis.UniversalClient, names lockname.Name) int {
	channels := []string{lockname.HashChannel + names.Tag, lockname.ReadWriteChannel + names.Tag, lockname.SimpleChannel + names.Tag}
	add := func(sum *atomic.Int64, counts *redis.MapStringIntCmd) error {
		for _, n := range counts.Val() {
			sum.Add(n)
		}
		return counts.Err()
	}

	var plain, sharded atomic.Int64
	var err error
	if cluster, ok := rdb.(*redis.ClusterClient); ok { // A node counts only its own subscribers.
		err = cluster.ForEachShard(ctx, func(ctx context.Context, node *redis.Client) error {
			// The sharded count is optional, because it needs Redis 7 and an ACL right of its own.
			_ = add(&sharded, node.PubSubShardNumSub(ctx, channels...))
			return add(&plain, node.PubSubNumSub(ctx, channels...))
		})
	} else {
		err = add(&plain, rdb.PubSubNumSub(ctx, channels...))
	}
	if err != nil {
		return -1
	}
	return int(max(plain.Load(), sharded.Load())) // Corral subscribes both ways, and Java one way.
}
