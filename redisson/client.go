package redisson

import (
	"slices"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

func (d *deployment) newClient() redis.UniversalClient {
	o := d.universalOptions()
	switch d.mode {
	case cluster:
		opts := o.Cluster()
		// A Cluster client retries through MaxRedirects, and a slot that is on the move
		// takes two of those.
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

// universalOptions returns options that share nothing which a client changes.
func (d *deployment) universalOptions() *redis.UniversalOptions {
	o := d.options
	o.Addrs = slices.Clone(o.Addrs)
	o.Dialer = d.dialer.dial
	o.TLSConfig = d.dialer.tls
	// These make the constructor wait for DNS, and move connections behind the dialer's back.
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return &o
}
