package postgres_test

import (
	"testing"

	"github.com/corral/corral/follow/postgres"
	"github.com/corral/corral/internal/testenv/pgtest"
	. "github.com/corral/corral/test/follow/followtest"
)

func TestPromises(t *testing.T) {
	t.Parallel()
	Promises(t, func(t *testing.T, ownServer bool) Database {
		if ownServer {
			return setUp(t, pgtest.Server(t), postgres.Source)
		}
		return setUp(t, sharedServer(t), postgres.Source)
	})
}
