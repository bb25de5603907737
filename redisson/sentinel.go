package redisson

import (
	"cmp"
	"context"
	"slices"

	"github.com/redis/go-redis/v9"
)

// offerPasswordToSentinels logs in with the servers' password at a Sentinel that
// asks for one, as Redisson does. Setting SentinelPassword would send it unasked,
// which a Redis 5 Sentinel without a password refuses.
func offerPasswordToSentinels(opts *redis.FailoverOptions) {
	users := slices.Compact([]string{cmp.Or(opts.SentinelUsername, opts.Username), opts.SentinelUsername})
	name, password := opts.ClientName, opts.Password
	opts.ClientName = "" // go-redis would set it before OnConnect has logged in
	opts.OnConnect = func(ctx context.Context, conn *redis.Conn) error {
		if redis.HasErrorPrefix(conn.Ping(ctx).Err(), "NOAUTH") {
			if err := logIn(ctx, conn, users, password); err != nil {
				return err
			}
		}
		if name == "" {
			return nil
		}
		return conn.ClientSetName(ctx, name).Err()
	}
}

// logIn tries password with each user in turn. The empty name is the default user.
func logIn(ctx context.Context, conn *redis.Conn, users []string, password string) (err error) {
	for _, user := range users {
		if user == "" {
			err = conn.Auth(ctx, password).Err()
		} else {
			err = conn.AuthACL(ctx, user, password).Err()
		}
		if err == nil {
			break
		}
	}
	return err
}
