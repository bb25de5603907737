package main

import (
	"context"
	"log/slog"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/postgres"
)

const (
	followerName = "shop" // and the publication's
	notFollowing = "the shop goes on without following: only its own writes leave the cache"
)

// followDatabase has whatever the database at url commits leave the cache, until ctx
// ends. Every copy runs it, and one leads.
func (s *shop) followDatabase(ctx context.Context, url string) {
	follower, err := s.startFollower(ctx, url)
	if err != nil {
		slog.Warn(notFollowing, "error", err)
		return
	}
	// A follower that cannot work must be closed too, or no entry would outlive MaxLag.
	defer follower.Close()
	switch err := follower.Sync(ctx); { // it waits out an outage, but not a wrong set-up
	case err == nil:
		slog.Info("following the database")
		<-ctx.Done()
	case ctx.Err() == nil:
		slog.Warn(notFollowing) // the follower has logged the cause, and the SQL that mends it
	}
}

func (s *shop) startFollower(ctx context.Context, url string) (*follow.Follower, error) {
	if err := s.db.publish(ctx); err != nil {
		return nil, err
	}
	return follow.Start(postgres.Source(url), follow.Options{Name: followerName},
		follow.Keys(s.catalog.cache, "shop.products", "id"))
}
