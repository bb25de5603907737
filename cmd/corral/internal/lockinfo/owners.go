package lockinfo

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/keys/lockname"
)

var (
	// A Go owner is a Client's ID, from crypto/rand's Text, and a serial number.
	goOwner = regexp.MustCompile(`^[A-Z2-7]{26,}:\d+(:write)?$`)
	// A Redisson owner is a UUID and a thread's ID.
	javaOwner = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}:-?\d+(:write)?$`)
)

func parseOwner(id string) Owner {
	switch {
	case goOwner.MatchString(id):
		return Owner{ID: id, Origin: Corral}
	case javaOwner.MatchString(id):
		return Owner{ID: id, Origin: Java}
	}
	return Owner{ID: id, Origin: Unknown}
}

// owners returns every holder and waiter that i lists.
func (i *Info) owners() (all []*Owner) {
	for n := range i.Holders {
		all = append(all, &i.Holders[n].Owner)
	}
	for n := range i.Queue {
		all = append(all, &i.Queue[n].Owner)
	}
	if i.Writer != nil {
		all = append(all, i.Writer)
	}
	return all
}

// readInstances sets the Instance of each Go owner. Instance-name keys may be on any shard, so
// describe.lua cannot read them.
func (i *Info) readInstances(ctx context.Context, rdb redis.UniversalClient) (err error) {
	pipe := rdb.Pipeline()
	gets := make(map[*Owner]*redis.StringCmd)
	for _, owner := range i.owners() {
		if owner.Origin == Corral {
			client, _, _ := strings.Cut(owner.ID, ":")
			gets[owner] = pipe.Get(ctx, lockname.InstanceNameKey(client))
		}
	}
	_, _ = pipe.Exec(ctx) // Each command's own error is checked below.
	for owner, get := range gets {
		owner.Instance = get.Val()
		if !errors.Is(get.Err(), redis.Nil) {
			err = cmp.Or(err, get.Err())
		}
	}
	return err
}
