package binlog

import (
	"context"
	"errors"
	"net"

	"github.com/go-sql-driver/mysql"

	"github.com/corral/corral/follow/internal/source"
)

var errBadDSN = errors.New("the DSN is not like user:password@tcp(host:3306)/database, " +
	"or one of its parameters is wrong or names a TLS configuration that is not registered")

// parseDSN drops the driver's error, because its text can contain the password.
func parseDSN(dsn string) (config *mysql.Config, err error) {
	defer func() {
		if recover() != nil || err != nil { // The driver panics on a parameter that it has removed.
			err = errBadDSN
		}
	}()
	return mysql.ParseDSN(dsn)
}

// configure returns the settings for one new connection. They always have a DialFunc, and have TLS
// set in full if it is wanted, because the dump connection is not made by the driver.
func (db *database) configure(ctx context.Context) (*mysql.Config, error) {
	config, err := parseDSN(db.dsn())
	if err != nil {
		return nil, err
	}
	if err := db.hooks.Call(ctx, db.opts.BeforeConnect, config); err != nil {
		return nil, err
	}

	// The hook may have set TLSConfig, which is a name, or a TLS that lacks the server's name.
	if config.TLS == nil && config.TLSConfig != "" {
		named, err := parseDSN(config.FormatDSN())
		if err != nil {
			return nil, err
		}
		config.TLS = named.TLS
		config.AllowFallbackToPlaintext = named.AllowFallbackToPlaintext
	}
	if config.TLS != nil && config.TLS.ServerName == "" {
		config.TLS = config.TLS.Clone()
		config.TLS.ServerName, _, _ = net.SplitHostPort(config.Addr)
	}

	if config.DialFunc == nil {
		switch config.Net {
		case "tcp", "tcp4", "tcp6", "unix":
		default:
			return nil, source.NewSetupError("", "the DSN's network is neither tcp nor unix, and the binary log cannot be "+
				"read through a dialer that is registered with the driver: set DialFunc in Options.BeforeConnect")
		}
		config.DialFunc = new(net.Dialer).DialContext
	}
	return config, nil
}
