package db

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// A ServicePool is a service's database/sql pool for a Versions table whose primary can move to
// another port. New connections go to the current primary, and the pool's own methods close any
// connection to an earlier one. Code that uses DB directly keeps whichever connection it gets.
type ServicePool struct {
	DB          *sql.DB
	primaryPort func() int
}

// OpenServicePool returns a pool of at most size connections, which the server knows by the
// application name given. It connects when it is first used.
func OpenServicePool(addr VersionsAddress, application string, size int, primaryPort func() int) (*ServicePool, error) {
	config, err := pgx.ParseConfig(addr.DSN)
	if err != nil {
		return nil, errBadDSN
	}
	config.ConnectTimeout = connectTimeout
	config.RuntimeParams["search_path"] = addr.Name
	config.RuntimeParams["application_name"] = application
	db := stdlib.OpenDB(*config, stdlib.OptionBeforeConnect(func(_ context.Context, c *pgx.ConnConfig) error {
		c.Port = uint16(primaryPort())
		return nil
	}))
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	return &ServicePool{db, primaryPort}, nil
}

// onPrimary calls use with a connection to the current primary.
func (p *ServicePool) onPrimary(ctx context.Context, use func(*pgx.Conn) error) error {
	for {
		conn, err := p.DB.Conn(ctx)
		if err != nil {
			return err
		}
		moved := false
		err = conn.Raw(func(driverConn any) error {
			c := driverConn.(*stdlib.Conn).Conn()
			moved = c.PgConn().Conn().RemoteAddr().(*net.TCPAddr).Port != p.primaryPort()
			if moved {
				return driver.ErrBadConn // This makes the pool close the connection.
			}
			return use(c)
		})
		_ = conn.Close()
		if !moved {
			return err
		}
	}
}

// Read returns the versions of ids.
func (p *ServicePool) Read(ctx context.Context, ids []int) (versions map[int]int64, err error) {
	err = p.onPrimary(ctx, func(conn *pgx.Conn) error {
		versions, err = readVersions(ctx, conn, ids)
		return err
	})
	return versions, err
}

// Raise does what Versions.Raise does.
func (p *ServicePool) Raise(ctx context.Context, ids ...int) (versions []int64, err error) {
	err = p.onPrimary(ctx, func(conn *pgx.Conn) error {
		versions, err = raiseVersions(ctx, conn, ids)
		return err
	})
	return versions, err
}

// Sleep runs a query that takes d.
func (p *ServicePool) Sleep(ctx context.Context, d time.Duration) error {
	return p.onPrimary(ctx, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "SELECT pg_sleep($1)", d.Seconds())
		return err
	})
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
