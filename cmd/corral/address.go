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

// The rest of such an error quotes the URL, where a badly escaped password can be anywhere.
var quotableCause = regexp.MustCompile(`invalid (URL path|\w+ (number|duration|boolean))|unexpected option|unable to parse addr`)

func badURL(err error) error {
	return misuse("the Redis URL cannot be used: %s", cmp.Or(quotableCause.FindString(err.Error()), "it is malformed"))
}

func parseURL(text string) (*url.URL, error) {
	if text = strings.TrimSpace(text); text == "" {
		return nil, misuse("no Redis was named: give -redis URL or -config FILE, or set REDIS_URL")
	}
	const escape = "write any / ? # % ; & or space in a password as %2F and so on"
	u, err := url.Parse(text)
	if !regexp.MustCompile(`^(?i:rediss?|unix)://`).MatchString(text) {
		return nil, misuse("the Redis URL must start with redis://, rediss:// or unix://")
	} else if err != nil || strings.Contains(text, "#") {
		return nil, misuse("the Redis URL is malformed: %s", escape)
	} else if _, err := url.ParseQuery(u.RawQuery); err != nil {
		return nil, misuse("the Redis URL has malformed options: %s", escape)
	} else if u.Scheme == "unix" && strings.TrimSpace(u.Path) == "" || u.Scheme != "unix" && u.Hostname() == "" {
		return nil, misuse("the Redis URL names no host or socket")
	}
	return u, nil
}

// clientOf returns a client of the kind that u's options call for. All its commands go to
// primaries.
func (o *options) clientOf(u *url.URL) (redis.UniversalClient, error) {
	if u.Query().Has("master_name") {
		return o.sentinelClient(u)
	}
	opts, err := redis.ParseURL(u.String())
	if err != nil {
		if _, clusterErr := redis.ParseClusterURL(u.String()); clusterErr == nil && strings.Contains(err.Error(), "unexpected option") {
			return o.clusterClient(u)
		}
		return nil, badURL(err)
	}
	if err := o.addCertificates(opts.TLSConfig); err != nil {
		return nil, err
	}
	opts.DialTimeout = o.timeout
	opts.ReadTimeout = o.timeout
	opts.WriteTimeout = o.timeout
	opts.ContextTimeoutEnabled = true
	opts.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return redis.NewClient(opts), nil
}

func (o *options) clusterClient(u *url.URL) (redis.UniversalClient, error) {
	opts, err := redis.ParseClusterURL(u.String())
	if err != nil {
		return nil, badURL(err)
	}
	if err := o.addCertificates(opts.TLSConfig); err != nil {
		return nil, err
	}
	opts.ReadOnly = false
	opts.RouteByLatency = false
	opts.RouteRandomly = false
	opts.DialTimeout = o.timeout
	opts.ReadTimeout = o.timeout
	opts.WriteTimeout = o.timeout
	opts.ContextTimeoutEnabled = true
	opts.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return redis.NewClusterClient(opts), nil
}

func (o *options) sentinelClient(u *url.URL) (redis.UniversalClient, error) {
	opts, err := redis.ParseFailoverURL(u.String())
	if err != nil {
		return nil, badURL(err)
	} else if opts.MasterName == "" {
		return nil, misuse("the Redis URL's master_name is empty")
	}
	if err := o.addCertificates(opts.TLSConfig); err != nil {
		return nil, err
	}
	opts.ReplicaOnly = false
	opts.RouteByLatency = false
	opts.RouteRandomly = false
	opts.DialTimeout = o.timeout
	opts.ReadTimeout = o.timeout
	opts.WriteTimeout = o.timeout
	opts.ContextTimeoutEnabled = true
	return redis.NewFailoverClient(opts), nil
}

func (o *options) addCertificates(config *tls.Config) error {
	if config == nil && o.caCert+o.cert+o.key != "" {
		return misuse("-cacert, -cert and -key are for a rediss:// URL")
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
	if o.cert+o.key != "" {
		pair, err := tls.LoadX509KeyPair(cmp.Or(o.cert, o.key), cmp.Or(o.key, o.cert)) // one file may have both
		if err != nil {
			return fmt.Errorf("-cert and -key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return nil
}
