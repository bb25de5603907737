package db

import (
	"context"
	"errors"
	"net"
	"strconv"
	"time"
)

var errPrimaryMoved = errors.New("the server is no longer the primary")

// mysqlService runs a ServicePool's queries on MySQL.
type mysqlService struct{ mysqlVersions }

func openMySQLService(addr VersionsAddress, size int, primaryPort func() int) (*ServicePool, error) {
	config, err := parseMySQLDSN(addr.DSN)
	if err != nil {
		return nil, err
	}
	host, _, err := net.SplitHostPort(config.Addr)
	if err != nil {
		return nil, err
	}
	config.DialFunc = func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(primaryPort())))
		if err != nil {
			return nil, err
		}
		return primaryConn{conn.(*net.TCPConn), primaryPort}, nil
	}
	db, err := openMySQL(config, size)
	if err != nil {
		return nil, err
	}
	return &ServicePool{db, mysqlService{mysqlVersions{addr, db}}}, nil
}

func (s mysqlService) Sleep(ctx context.Context, d time.Duration) error {
	_, err := s.db.ExecContext(ctx, "DO SLEEP(?)", d.Seconds())
	return err
}

// A primaryConn sends nothing once the primary has moved. The pool then closes it, and tries the
// query on another connection.
type primaryConn struct {
	*net.TCPConn
	primaryPort func() int
}

func (c primaryConn) Write(p []byte) (int, error) {
	if c.RemoteAddr().(*net.TCPAddr).Port != c.primaryPort() {
		return 0, errPrimaryMoved
	}
	return c.TCPConn.Write(p)
}
