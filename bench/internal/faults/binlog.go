package faults

// This file has the faults of MySQL's binary log.

import (
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/testenv/child"
)

// rotateLog starts new files of the binary log while the leader reads it.
func rotateLog(r *round, t target) (err error) {
	server := r.database.server.(mysqlServer)
	during(t.lasts, func() { err = errors.Join(err, server.exec(context.Background(), "FLUSH BINARY LOGS")) })
	return err
}

// purgeLog cuts the followers off, and meanwhile deletes commits that they have not read.
func purgeLog(r *round, t target) error {
	server := r.database.server.(mysqlServer)
	r.database.relay.Hold("")
	defer r.database.relay.Release()
	r.database.relay.HangUp()
	time.Sleep(t.lasts)
	if err := server.exec(context.Background(), "FLUSH BINARY LOGS"); err != nil {
		return err
	}
	return server.purgeOldLogs()
}

// purgeOldLogs deletes every file of the binary log but the current one. The server skips a file
// that a reader or crash recovery may still need, so this can take several tries.
func (s mysqlServer) purgeOldLogs() error {
	return child.Await("the binary log to be purged", func(ctx context.Context) bool {
		var current, oldest string
		return s.queryRow(ctx, dialect().logStatus, &current) == nil &&
			s.exec(ctx, "PURGE BINARY LOGS TO '"+current+"'") == nil &&
			s.queryRow(ctx, "SHOW BINARY LOGS", &oldest) == nil && oldest == current
	})
}
