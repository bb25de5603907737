package redisson

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A scanner queries the role of each node in replicated mode. It has one connection to each.
type scanner struct {
	nodes   []*redis.Client
	timeout time.Duration
}

func (d *deployment) newScanner() *scanner {
	s := &scanner{timeout: d.options.ReadTimeout}
	for _, addr := range d.options.Addrs {
		opts := d.universalOptions().Simple()
		opts.Addr = addr
		opts.DB = 0
		opts.DisableIdentity = true
		opts.MinIdleConns = 0
		opts.PipelinePoolSize = -1
		opts.MaxRetries = -1
		opts.DialerRetries = 1
		s.nodes = append(s.nodes, redis.NewClient(opts))
	}
	return s
}

func (s *scanner) close() {
	for _, node := range s.nodes {
		_ = node.Close()
	}
}

// A primaryRank orders the nodes that say they are the primary. A higher rank is more credible.
type primaryRank int

const (
	notPrimary      primaryRank = iota
	withoutReplicas             // An old primary that has restarted has no replicas either.
	withReplicas
)

type nodeRole struct {
	index int
	rank  primaryRank
	err   error // The error says why the rank is notPrimary.
}

// scan returns the address of the primary. Among nodes of equal rank it prefers current, and then
// the first in the file, so that all instances agree.
func (s *scanner) scan(ctx context.Context, current string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	roles := make(chan nodeRole, len(s.nodes))
	for i, node := range s.nodes {
		go func() {
			rank, err := queryRank(ctx, node)
			roles <- nodeRole{i, rank, err}
		}()
	}

	var best nodeRole
	var errs []error
	awaitCurrent := current != ""
	for range s.nodes {
		role := <-roles
		addr := s.addr(role)
		awaitCurrent = awaitCurrent && addr != current
		if role.err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", addr, role.err))
		}
		winsTie := addr == current || (s.addr(best) != current && role.index < best.index)
		if role.rank > best.rank || (role.rank == best.rank && winsTie) {
			best = role
		}
		if best.rank == withReplicas && !awaitCurrent {
			break // No other node can outrank this one, and some may hang.
		}
	}
	if best.rank == notPrimary {
		return "", fmt.Errorf("redisson: none of nodeAddresses is a primary: %w", errors.Join(errs...))
	}
	return s.addr(best), nil
}

func (s *scanner) addr(role nodeRole) string { return s.nodes[role.index].Options().Addr }

func queryRank(ctx context.Context, node *redis.Client) (primaryRank, error) {
	info, err := node.Info(ctx, "replication").Result()
	switch {
	case err != nil:
		return notPrimary, err
	case !strings.Contains(info, "role:master"):
		return notPrimary, errors.New("it is a replica")
	case strings.Contains(info, "connected_slaves:0"):
		return withoutReplicas, nil
	default:
		return withReplicas, nil
	}
}
