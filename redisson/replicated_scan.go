package redisson

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A scanner asks the nodes of replicated mode for their roles, over one connection each.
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

// A claim is how good a node's title to be the primary is.
type claim int

const (
	noClaim  claim = iota
	alone          // a primary without replicas, which an old one that restarted is too
	followed       // a primary with replicas
)

type answer struct {
	index int
	claim claim
	err   error // why there is no claim
}

// scan returns the primary's address. Of equal claims it prefers current's, and then
// the first in the file, so that instances agree.
func (s *scanner) scan(ctx context.Context, current string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	answers := make(chan answer, len(s.nodes))
	for i, node := range s.nodes {
		go func() {
			claim, err := askRole(ctx, node)
			answers <- answer{i, claim, err}
		}()
	}
	var best answer
	var errs []error
	awaitCurrent := current != ""
	for range s.nodes {
		a := <-answers
		addr := s.addr(a)
		awaitCurrent = awaitCurrent && addr != current
		if a.err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", addr, a.err))
		}
		winsTie := addr == current || s.addr(best) != current && a.index < best.index
		if a.claim > best.claim || a.claim == best.claim && winsTie {
			best = a
		}
		if best.claim == followed && !awaitCurrent {
			break // no need to wait for a node that hangs
		}
	}
	if best.claim == noClaim {
		return "", fmt.Errorf("redisson: none of nodeAddresses is a primary: %w", errors.Join(errs...))
	}
	return s.addr(best), nil
}

func (s *scanner) addr(a answer) string { return s.nodes[a.index].Options().Addr }

func askRole(ctx context.Context, node *redis.Client) (claim, error) {
	info, err := node.Info(ctx, "replication").Result()
	switch {
	case err != nil:
		return noClaim, err
	case !strings.Contains(info, "role:master"):
		return noClaim, errors.New("it is a replica")
	case strings.Contains(info, "connected_slaves:0"):
		return alone, nil
	default:
		return followed, nil
	}
}
