package main

import (
	"context"
	"log/slog"

	"github.com/corral/corral/follow"
	"github.com/corral/corral/follow/postgres"
)

const (
	followerName = "shop" // The publication has the same name.
	notFollowing = "the shop goes on without following: only its own writes invalidate the cache"
)

// followDatabase invalidates cached products whenever anyone commits a change to them in the
// database at url, until ctx ends. Every instance runs a follower, and one of them is elected to
// lead.
func (s *shop) followDatabase(ctx context.Context, url string) {
	follower, err := s.startFollower(ctx, url)
	if err != nil {
		slog.Warn(notFollowing, "error", err)
		return
	}
	// Close the follower even if it cannot work. While it is open and behind, the cache serves no
	// entry older than MaxLag.
	defer follower.Close()

	// Sync waits through an outage, but fails if the database is set up wrongly.
	switch err := follower.Sync(ctx); {
	case err == nil:
		slog.Info("following the database")
		<-ctx.Done()
	case ctx.Err() == nil:
		slog.Warn(notFollowing) // The follower has logged the cause, and the SQL that fixes it.
	}
}

func (s *shop) startFollower(ctx context.Context, url string) (*follow.Follower, error) {
	if err := s.db.publish(ctx); err != nil {
		return nil, err
	}
	return follow.Start(postgres.Source(url), follow.Options{Name: followerName},
		follow.Keys(s.catalog.cache, "shop.products", "id"))
}
