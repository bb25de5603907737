package postgres_test

import (
	"testing"

	. "github.com/corral/corral/internal/testenv/redistest"
)

// The metrics exporters report every follower in Stats, so a closed one must not stay there.
func TestAClosedFollowerLeavesTheStats(t *testing.T) {
	a := onSharedServer(t).Start()
	Equal(t, "followers", len(a.Client.Stats().Followers), 1)
	Must(t, a.Close())
	Equal(t, "followers after Close", len(a.Client.Stats().Followers), 0)
}
