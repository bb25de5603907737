package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/redisx"
	"github.com/corral/corral/redisson"
)

var errCannotConnect = errors.New("cannot connect to Redis")

// connect sets s.rdb to a client that has reached Redis.
func (s *session) connect(ctx context.Context) error {
	if s.config != "" {
		return s.connectByConfig(ctx)
	}
	u, err := parseURL(s.url)
	if err != nil {
		return err
	}
	password, _ := u.User.Password()
	s.addSecret(u.Query().Get("password"))
	s.addSecret(password)
	if s.rdb, err = s.newRedis(*u, false); err != nil {
		return err
	}
	if err := s.ping(ctx); err != nil {
		return err
	}

	// A URL of one address may name any node of a Cluster, which only the server can tell.
	if !isSentinelURL(u) && s.needsClusterClient(ctx) {
		_ = s.rdb.Close()
		s.rdb, err = s.newRedis(*u, true)
	}
	return err
}

func (s *session) connectByConfig(ctx context.Context) error {
	// The file has its own TLS settings, so this only rejects the certificate flags.
	if err := s.addCertificates(nil); err != nil {
		return err
	}
	config, err := redisson.Load(s.config)
	if err != nil {
		return err
	}
	if s.rdb, err = config.NewRedis(); err != nil {
		return err
	}
	switch rdb := s.rdb.(type) {
	case *redis.Client:
		s.addSecret(rdb.Options().Password)
	case *redis.ClusterClient:
		s.addSecret(rdb.Options().Password)
	}
	return s.ping(ctx)
}

// ping checks that Redis replies, if only to refuse the PING. On failure it closes the client.
func (s *session) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, s.timeout, redisx.ErrTimeout)
	defer cancel()
	err := s.rdb.Ping(ctx).Err()
	if err == nil || redis.IsPermissionError(err) {
		return nil
	}
	_ = s.rdb.Close()
	if errors.Is(err, ctx.Err()) {
		err = context.Cause(ctx)
	}
	return fmt.Errorf("%w: %w", errCannotConnect, err)
}

// needsClusterClient reports whether s.rdb is a plain client of a Cluster with several nodes. A
// hosted service may present itself as a Cluster of one node, for which the plain client is right.
func (s *session) needsClusterClient(ctx context.Context) bool {
	if _, plain := s.rdb.(*redis.Client); !plain {
		return false
	}
	nodes := make(map[string]bool)
	for _, slots := range s.rdb.ClusterSlots(ctx).Val() {
		for _, node := range slots.Nodes {
			nodes[node.Addr] = true
		}
	}
	return len(nodes) > 1
}

// advice returns a sentence to append to err's message, on what to try, or "" if there is none.
func advice(err error) string {
	text := err.Error()
	noReply := redisx.IsHangUp(err) || errors.Is(err, redisx.ErrTimeout) || strings.Contains(text, "timeout")
	switch {
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return ". Name the server's authority with -cacert"
	case errors.As(err, new(tls.RecordHeaderError)):
		return ". Without TLS, use redis://"
	case errors.Is(err, errCannotConnect) && noReply:
		return ". Check the address, whether it needs rediss:// or redis://, and that a proxy replies to HELLO"
	case strings.Contains(text, "NOAUTH"):
		return ". Put the password in the URL; with Sentinel, the primary's goes after password="
	case strings.Contains(text, "READONLY"):
		return ". This is a replica: give the primary's address"
	case strings.Contains(text, "MOVED "):
		return ". This is a Cluster: grant the user +cluster|slots +cluster|shards"
	case strings.Contains(text, "NOPERM"):
		return ". Check -prefix, and the user's ACL"
	case strings.Contains(text, "unknown command"):
		return ". If this is a Sentinel, add ?master_name=NAME to the URL"
	}
	return ""
}
