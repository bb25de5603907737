package redisson

import (
	"cmp"
	"context"
	"slices"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

func (d *deployment) newClient() redis.UniversalClient {
	o := d.universalOptions()
	switch d.mode {
	case cluster:
		opts := o.Cluster()
		// A Cluster client counts its retries in MaxRedirects, and a slot that is being migrated
		// takes two redirects.
		opts.MaxRetries = -1
		opts.MaxRedirects = max(o.MaxRetries, 2)
		opts.ClusterStateReloadInterval = d.scanInterval
		return redis.NewClusterClient(opts)
	case sentinel:
		opts := o.Failover()
		if opts.SentinelPassword == "" && opts.Password != "" {
			offerPasswordToSentinels(opts)
		}
		return redis.NewFailoverClient(opts)
	case replicated:
		opts := o.Simple()
		opts.Addr = "ReplicatedClient"
		opts.Dialer = (&primaryFinder{deployment: d}).dial
		return redis.NewClient(opts)
	default:
		return redis.NewClient(o.Simple())
	}
}

// universalOptions returns a copy of d's options that a new client is free to modify.
func (d *deployment) universalOptions() *redis.UniversalOptions {
	o := d.options
	o.Addrs = slices.Clone(o.Addrs)
	o.Dialer = d.dialer.dial
	o.TLSConfig = d.dialer.tls
	// Maintenance notifications would make the constructor wait for DNS, and would move connections
	// without going through the dialer.
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return &o
}

// offerPasswordToSentinels makes the client log in with the servers' password at any Sentinel that
// requires a password, as Redisson does. Setting SentinelPassword would send it to every Sentinel,
// and a Redis 5 Sentinel that has no password refuses that.
func offerPasswordToSentinels(opts *redis.FailoverOptions) {
	users := slices.Compact([]string{cmp.Or(opts.SentinelUsername, opts.Username), opts.SentinelUsername})
	name, password := opts.ClientName, opts.Password
	opts.ClientName = "" // go-redis would send the name before OnConnect has logged in.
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

// logIn tries password with each user in turn. An empty name means the default user.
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
