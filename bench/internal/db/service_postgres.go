package db

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"net"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// postgresService runs a ServicePool's queries on PostgreSQL.
type postgresService struct {
	db          *sql.DB
	primaryPort func() int
}

func openPostgresService(addr VersionsAddress, application string, size int, primaryPort func() int) (*ServicePool, error) {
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
	return &ServicePool{db, postgresService{db, primaryPort}}, nil
}

// onPrimary calls use with a connection to the current primary.
func (p postgresService) onPrimary(ctx context.Context, use func(*pgx.Conn) error) error {
	for {
		conn, err := p.db.Conn(ctx)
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

func (p postgresService) Read(ctx context.Context, ids []int) (versions map[int]int64, err error) {
	err = p.onPrimary(ctx, func(conn *pgx.Conn) error {
		versions, err = readVersions(ctx, conn, ids)
		return err
	})
	return versions, err
}

func (p postgresService) Raise(ctx context.Context, ids ...int) (versions []int64, err error) {
	err = p.onPrimary(ctx, func(conn *pgx.Conn) error {
		versions, err = raiseVersions(ctx, conn, ids)
		return err
	})
	return versions, err
}

func (p postgresService) Sleep(ctx context.Context, d time.Duration) error {
	return p.onPrimary(ctx, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "SELECT pg_sleep($1)", d.Seconds())
		return err
	})
}
