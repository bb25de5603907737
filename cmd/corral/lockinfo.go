package main

import (
	"cmp"
	"context"
	_ "embed" // The scripts are embedded.
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/keys/lockname"
)

// These limits bound what readLock reads, since the key may hold any data.
const (
	maxListed         = 100    // The limit applies to the holders, and again to the waiters.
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

	// A Go owner's ID is a Client's ID, from crypto/rand's Text, and a serial number.
	goOwnerID = regexp.MustCompile(`^[A-Z2-7]{26,}:\d+(:write)?$`)
	// A Redisson owner's ID is a UUID and a thread's ID.
	javaOwnerID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}:-?\d+(:write)?$`)
)

// readLock reads the lock called name. It writes nothing, and needs only the documented ACL. A key
// that holds other data gives notALock, and no error.
func readLock(ctx context.Context, rdb redis.UniversalClient, name string) (lockInfo, error) {
	names, err := lockname.Parse(name)
	if err != nil {
		return lockInfo{}, err
	}
	keys := append([]string{name, names.Counter(), names.WaitingWriter()}, names.FairKeys()[:3]...)
	reply, err := rdb.Eval(ctx, describeLua, keys, maxListed, maxFields, maxOwnerBytes).Slice()
	if err == nil && len(reply) != replyParts {
		err = fmt.Errorf("a reply of %d parts", len(reply))
	}
	if err != nil {
		return lockInfo{}, fmt.Errorf("reading lock %q: %w", name, err)
	}

	info := parseLock(name, reply)
	if err := info.readReaderLeases(ctx, rdb, names); err != nil {
		return lockInfo{}, fmt.Errorf("reading the readers of lock %q: %w", name, err)
	}
	info.instanceErr = info.readInstances(ctx, rdb)
	info.Listeners = countListeners(ctx, rdb, names)
	return info, nil
}

// as returns a part of a reply as a T, or the zero T if it has another type.
func as[T any](part any) T {
	v, _ := part.(T)
	return v
}

func parseLock(name string, reply []any) lockInfo {
	info := lockInfo{Name: name, Kind: freeKind, Holders: []owner{}, Queue: []owner{}}
	info.Token, _ = strconv.ParseInt(as[string](reply[replyToken]), 10, 64)
	if id := as[string](reply[replyWriter]); id != "" {
		info.Writer = new(parseOwner(id))
	}
	info.QueueLength = int(as[int64](reply[replyQueueLength]))
	for pair := range slices.Chunk(as[[]any](reply[replyQueue]), 2) {
		waiter := parseOwner(as[string](pair[0]))
		waiter.Overdue = pair[1] == int64(1)
		info.Queue = append(info.Queue, waiter)
	}

	contents := as[[]any](reply[replyContents])
	switch reply[replyType] {
	case "none":
		return info
	case "string":
		holder := parseOwner(as[string](contents[0]))
		holder.Holds = 1
		if holder.Origin == javaOrigin {
			holder.Origin = unknownOrigin // Redisson has no lock that is a string.
		}
		info.Kind = simpleKind
		info.HolderCount = 1
		info.Holders = []owner{holder}
	case "hash":
		info.Kind = info.parseHash(int(as[int64](reply[replyFieldCount])), contents)
	default:
		info.Kind = notALock
	}

	info.Left = new(parseTTL(as[int64](reply[replyTTL])))
	hasKnownOwner := slices.ContainsFunc(info.Holders, func(h owner) bool { return h.Origin != unknownOrigin })
	info.Doubtful = !hasKnownOwner && info.HolderCount < maxFields
	if info.Kind == notALock || (info.Doubtful && *info.Left < 0) {
		return lockInfo{Name: name, Kind: notALock, Left: info.Left}
	}
	info.Holders = info.Holders[:min(len(info.Holders), maxListed)]
	return info
}

// parseHash fills in the holders from a hash's fields and values, and returns the lock's kind.
func (info *lockInfo) parseHash(fieldCount int, contents []any) lockKind {
	var mode lockKind
	for pair := range slices.Chunk(contents, 2) {
		field, value := as[string](pair[0]), as[string](pair[1])
		if field == "mode" && (lockKind(value) == readKind || lockKind(value) == writeKind) {
			mode = lockKind(value)
			continue
		}
		holder := parseOwner(field)
		var err error
		holder.Holds, err = strconv.ParseInt(value, 10, 64)
		if err != nil || holder.Holds < 1 || !strings.Contains(field, ":") {
			return notALock
		}
		info.Holders = append(info.Holders, holder)
	}

	info.HolderCount = fieldCount
	switch {
	case mode != "":
		info.HolderCount--
		info.assignSides()
		return mode
	case fieldCount > 1:
		return notALock
	case info.QueueLength > 0:
		return fairKind
	case info.Token != 0:
		return fencedKind
	}
	return reentrantKind
}

// assignSides sets the Side of each holder of a read-write lock, and sorts the writer first.
func (info *lockInfo) assignSides() {
	for n, h := range info.Holders {
		info.Holders[n].Side = readKind
		if strings.HasSuffix(h.ID, lockname.WriterSuffix) {
			info.Holders[n].Side = writeKind
		}
	}
	slices.SortFunc(info.Holders, func(a, b owner) int { return cmp.Or(cmp.Compare(b.Side, a.Side), cmp.Compare(a.ID, b.ID)) })
}

// readReaderLeases sets each reader's Left to the lease of its longest hold. Each re-entry of a
// Java reader is a hold with a marker key of its own, whose TTL is the lease.
func (info *lockInfo) readReaderLeases(ctx context.Context, rdb redis.UniversalClient, names lockname.Name) error {
	var readerOfMarker []*owner
	keys := []string{names.Key}
	for n := range info.Holders {
		reader := &info.Holders[n]
		if reader.Side != readKind {
			continue
		}
		reader.Left = new(duration)
		for hold := range min(reader.Holds, maxHoldsPerReader) {
			readerOfMarker = append(readerOfMarker, reader)
			keys = append(keys, names.ReadMarker(reader.ID, strconv.FormatInt(hold+1, 10)))
		}
	}
	if len(readerOfMarker) == 0 {
		return nil
	}

	ttls, err := rdb.Eval(ctx, markersLua, keys).Int64Slice()
	for n := range min(len(ttls), len(readerOfMarker)) {
		*readerOfMarker[n].Left = max(*readerOfMarker[n].Left, parseTTL(ttls[n]))
	}
	return err
}

// parseTTL converts a reply to PTTL. It returns zero if the key does not exist.
func parseTTL(ms int64) duration {
	const noKey = -2
	if ms == noKey {
		return 0
	}
	return duration(min(ms, math.MaxInt64/int64(time.Millisecond))) * duration(time.Millisecond)
}

// countListeners returns the number of subscribers to a lock's releases, or nil if that fails.
func countListeners(ctx context.Context, rdb redis.UniversalClient, names lockname.Name) *int {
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
		return nil
	}
	// Corral subscribes both ways, and Java one way.
	return new(int(max(plain.Load(), sharded.Load())))
}

func parseOwner(id string) owner {
	switch {
	case goOwnerID.MatchString(id):
		return owner{ID: id, Origin: goOrigin}
	case javaOwnerID.MatchString(id):
		return owner{ID: id, Origin: javaOrigin}
	}
	return owner{ID: id, Origin: unknownOrigin}
}

// readInstances sets the Instance of each Go owner. Instance-name keys may be on any shard, so
// describe.lua cannot read them.
func (info *lockInfo) readInstances(ctx context.Context, rdb redis.UniversalClient) (err error) {
	pipe := rdb.Pipeline()
	gets := make(map[*owner]*redis.StringCmd)
	queueGet := func(o *owner) {
		if o != nil && o.Origin == goOrigin {
			client, _, _ := strings.Cut(o.ID, ":")
			gets[o] = pipe.Get(ctx, lockname.InstanceNameKey(client))
		}
	}
	for n := range info.Holders {
		queueGet(&info.Holders[n])
	}
	for n := range info.Queue {
		queueGet(&info.Queue[n])
	}
	queueGet(info.Writer)

	_, _ = pipe.Exec(ctx) // Each command's own error is checked below.
	for o, get := range gets {
		o.Instance = get.Val()
		if !errors.Is(get.Err(), redis.Nil) {
			err = cmp.Or(err, get.Err())
		}
	}
	return err
}
