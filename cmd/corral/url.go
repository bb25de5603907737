package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

var (
	redisScheme = regexp.MustCompile(`^(?i:rediss?|unix)://`)

	// safeCause matches the part of a go-redis URL error that is safe to print. The rest quotes the
	// URL, in which a badly escaped password can be anywhere.
	safeCause = regexp.MustCompile(`invalid (URL path|\w+ (number|duration|boolean))|unexpected option|unable to parse addr`)
)

// parseURL checks a Redis URL. It refuses one without a host, which go-redis takes for localhost.
func parseURL(text string) (*url.URL, error) {
	const escapeAdvice = "write any / ? # % ; & or space in a password as %2F and so on"
	text = strings.TrimSpace(text)
	u, err := url.Parse(text)
	switch {
	case text == "":
		return nil, usageErrorf("no Redis was named: give -redis URL or -config FILE, or set REDIS_URL")
	case !redisScheme.MatchString(text):
		return nil, usageErrorf("the Redis URL must start with redis://, rediss:// or unix://")
	case err != nil || strings.Contains(text, "#"):
		return nil, usageErrorf("the Redis URL is malformed: %s", escapeAdvice)
	}
	if _, err := url.ParseQuery(u.RawQuery); err != nil {
		return nil, usageErrorf("the Redis URL has malformed options: %s", escapeAdvice)
	}

	address := u.Hostname()
	if u.Scheme == "unix" {
		address = strings.TrimSpace(u.Path)
	}
	if address == "" {
		return nil, usageErrorf("the Redis URL names no host or socket")
	}
	if isSentinelURL(u) && u.Query().Get("master_name") == "" {
		return nil, usageErrorf("the Redis URL's master_name is empty")
	}
	return u, nil
}

func isSentinelURL(u *url.URL) bool { return u.Query().Has("master_name") }

// isClusterURL reports whether u has options that only a Cluster client accepts.
func isClusterURL(u *url.URL) bool {
	_, err := redis.ParseURL(u.String())
	_, clusterErr := redis.ParseClusterURL(u.String())
	return err != nil && clusterErr == nil && strings.Contains(err.Error(), "unexpected option")
}

// newRedis returns a client for u. Whatever u says, the client uses the command's timeout and sends
// every command to a primary. cluster means that u is known to name a node of a Cluster.
func (o *options) newRedis(u url.URL, cluster bool) (redis.UniversalClient, error) {
	// A malformed option is a mistake, even one that is overridden below.
	_, _, givenErr := parseOptions(&u, false)

	query := u.Query()
	for _, name := range []string{"dial_timeout", "read_timeout", "write_timeout"} {
		query.Set(name, o.timeout.String())
	}
	for _, name := range []string{"read_only", "replica_only", "route_by_latency", "route_randomly"} {
		if query.Has(name) {
			query.Set(name, "false")
		}
	}
	if cluster {
		query.Del("db") // The database is 0, or the node would have refused it.
	}
	u.RawQuery = query.Encode()

	tlsConfig, newClient, err := parseOptions(&u, cluster)
	if err := cmp.Or(givenErr, err); err != nil {
		cause := cmp.Or(safeCause.FindString(err.Error()), "it is malformed")
		return nil, usageErrorf("the Redis URL cannot be used: %s", cause)
	}
	if err := o.addCertificates(tlsConfig); err != nil {
		return nil, err
	}
	return newClient(), nil
}

// parseOptions hides that go-redis has a parser and an options type for each kind of client. It
// returns the options' TLS settings, which the caller may change before it calls newClient.
func parseOptions(u *url.URL, cluster bool) (_ *tls.Config, newClient func() redis.UniversalClient, _ error) {
	noMaintenance := &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	switch {
	case isSentinelURL(u):
		opts, err := redis.ParseFailoverURL(u.String())
		if err != nil {
			return nil, nil, err
		}
		opts.ContextTimeoutEnabled = true
		return opts.TLSConfig, func() redis.UniversalClient { return redis.NewFailoverClient(opts) }, nil
	case cluster || isClusterURL(u):
		opts, err := redis.ParseClusterURL(u.String())
		if err != nil {
			return nil, nil, err
		}
		opts.ContextTimeoutEnabled = true
		opts.MaintNotificationsConfig = noMaintenance
		return opts.TLSConfig, func() redis.UniversalClient { return redis.NewClusterClient(opts) }, nil
	default:
		opts, err := redis.ParseURL(u.String())
		if err != nil {
			return nil, nil, err
		}
		opts.ContextTimeoutEnabled = true
		opts.MaintNotificationsConfig = noMaintenance
		return opts.TLSConfig, func() redis.UniversalClient { return redis.NewClient(opts) }, nil
	}
}

// addCertificates adds the files of -cacert, -cert and -key to config, which is nil without TLS.
func (o *options) addCertificates(config *tls.Config) error {
	hasClientCert := o.cert != "" || o.key != ""
	if config == nil && (o.caCert != "" || hasClientCert) {
		return usageErrorf("-cacert, -cert and -key are for a rediss:// URL")
	}
	if o.caCert != "" {
		pem, err := os.ReadFile(o.caCert)
		if err != nil {
			return fmt.Errorf("-cacert: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("-cacert: %s has no certificate in PEM", o.caCert)
		}
	}
	if hasClientCert {
		// One file may hold both the certificate and the key.
		pair, err := tls.LoadX509KeyPair(cmp.Or(o.cert, o.key), cmp.Or(o.key, o.cert))
		if err != nil {
			return fmt.Errorf("-cert and -key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return nil
}
