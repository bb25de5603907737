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
	// A Client's id is crypto/rand's Text, and a serial number follows it.
	goOwner = regexp.MustCompile(`^[A-Z2-7]{26,}:\d+(:write)?$`)
	// Redisson's is a UUID, and a thread's id follows it.
	javaOwner = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}:-?\d+(:write)?$`)
)

func ownerOf(id string) Owner {
	switch {
	case goOwner.MatchString(id):
		return Owner{ID: id, Origin: Corral}
	case javaOwner.MatchString(id):
		return Owner{ID: id, Origin: Java}
	}
	return Owner{ID: id, Origin: Unknown}
}

func (i *Info) owners() (all []*Owner) {
	for at := range i.Holders {
		all = append(all, &i.Holders[at].Owner)
	}
	for at := range i.Queue {
		all = append(all, &i.Queue[at].Owner)
	}
	if i.Writer != nil {
		all = append(all, i.Writer)
	}
	return all
}

// readInstances names the Go owners. Their nameplates may lie on any shard.
func (i *Info) readInstances(ctx context.Context, rdb redis.UniversalClient) (err error) {
	pipe := rdb.Pipeline()
	plates := make(map[*Owner]*redis.StringCmd)
	for _, owner := range i.owners() {
		if client, _, _ := strings.Cut(owner.ID, ":"); owner.Origin == Corral {
			plates[owner] = pipe.Get(ctx, lockname.InstanceNameKey(client))
		}
	}
	_, _ = pipe.Exec(ctx) // each command has its own error
	for owner, plate := range plates {
		owner.Instance = plate.Val()
		if !errors.Is(plate.Err(), redis.Nil) {
			err = cmp.Or(err, plate.Err())
		}
	}
	return err
}
