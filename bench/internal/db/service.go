package db

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"
)

// A ServicePool is a service's database/sql pool for a Versions table whose primary can move to
// another port. New connections go to the current primary, and the pool's own methods close any
// connection to an earlier one. On PostgreSQL, code that uses DB directly keeps whichever
// connection it gets.
type ServicePool struct {
	DB *sql.DB
	serviceQueries
}

type serviceQueries interface {
	Queries
	// Sleep runs a query that takes d.
	Sleep(ctx context.Context, d time.Duration) error
}

// OpenServicePool returns a pool of at most size connections, which PostgreSQL knows by the
// application name given. It connects when it is first used.
func OpenServicePool(addr VersionsAddress, application string, size int, primaryPort func() int) (*ServicePool, error) {
	if addr.Engine == MySQL {
		return openMySQLService(addr, size, primaryPort)
	}
	return openPostgresService(addr, application, size, primaryPort)
}

// Block takes every connection of the pool that is or becomes free, and keeps them until d has
// passed.
func (p *ServicePool) Block(d time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	errs := make([]error, p.DB.Stats().MaxOpenConnections)
	var holders sync.WaitGroup
	for i := range errs {
		holders.Go(func() {
			conn, err := p.DB.Conn(ctx)
			if err == nil {
				<-ctx.Done()
				_ = conn.Close()
			} else if ctx.Err() == nil {
				errs[i] = err
			}
		})
	}
	holders.Wait()
	return errors.Join(errs...)
}
