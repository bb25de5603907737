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

// connect sets s.rdb to a client that Redis has answered.
func (s *session) connect(ctx context.Context) error {
	if s.config != "" {
		return s.connectByConfig(ctx)
	}
	u, err := parseURL(s.url)
	if err != nil {
		return err
	}
	s.keepSecret(u.Query().Get("password"))
	if password, ok := u.User.Password(); ok {
		s.keepSecret(password)
	}
	if s.rdb, err = s.clientOf(u); err != nil {
		return err
	}
	if err := s.ping(ctx); err != nil || u.Query().Has("master_name") || !s.isClusterNode(ctx) {
		return err
	}
	_ = s.rdb.Close()
	query := u.Query()
	query.Del("db") // it is 0, or the node would have refused it
	u.RawQuery = query.Encode()
	s.rdb, err = s.clusterClient(u)
	return err
}

func (s *session) connectByConfig(ctx context.Context) error {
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
		s.keepSecret(rdb.Options().Password)
	case *redis.ClusterClient:
		s.keepSecret(rdb.Options().Password)
	}
	return s.ping(ctx)
}

// ping closes the client if it fails.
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
	return fmt.Errorf("cannot connect to Redis: %w", err)
}

// isClusterNode leaves a Cluster of one node to the plain client: a hosted service may show itself
// so.
func (s *session) isClusterNode(ctx context.Context) bool {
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

// advice returns what to try after err, as the end of its message.
func advice(err error) string {
	switch text := err.Error(); {
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return ". Name the server's authority with -cacert"
	case errors.As(err, new(tls.RecordHeaderError)):
		return ". Without TLS, use redis://"
	case strings.HasPrefix(text, "cannot connect") && (redisx.IsHangUp(err) || errors.Is(err, redisx.ErrTimeout) || strings.Contains(text, "timeout")):
		return ". Check the address, whether it needs rediss:// or redis://, and that a proxy answers HELLO"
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
