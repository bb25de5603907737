package db

import (
	"context"
	"database/sql"
	"errors"
	"slices"

	"github.com/go-sql-driver/mysql"
)

// errBadMySQLDSN replaces the parser's own error, which can quote the password.
var errBadMySQLDSN = errors.New("-mysql is not a DSN of the form user:password@tcp(host:port)/")

func parseMySQLDSN(dsn string) (*mysql.Config, error) {
	config, err := mysql.ParseDSN(dsn)
	// Without its '@', a password is parsed as part of the network, which a dial's error quotes.
	if err != nil || !slices.Contains([]string{"tcp", "tcp4", "tcp6", "unix"}, config.Net) {
		return nil, errBadMySQLDSN
	}
	return config, nil
}

// openMySQL returns a pool of at most size connections, which connects when it is first used.
func openMySQL(config *mysql.Config, size int) (*sql.DB, error) {
	config.DBName = "" // Every statement names its schema, which may not exist yet.
	config.Timeout = connectTimeout
	config.InterpolateParams = true // A prepared statement would add a round trip to each query.
	config.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, errBadMySQLDSN
	}
	db := sql.OpenDB(connector)
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	return db, nil
}

// dialMySQL makes n of the pool's connections, so that no query waits for a dial.
func dialMySQL(ctx context.Context, db *sql.DB, n int) error {
	for range n {
		// The driver's own timeout covers the dial, but not the wait for the server's greeting.
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		conn, err := db.Conn(ctx)
		cancel()
		if err != nil {
			return err
		}
		defer conn.Close()
	}
	return nil
}
