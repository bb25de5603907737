package redisson

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A scanner queries the role of each node in replicated mode. It has one connection to each.
type scanner []*redis.Client

func (d *deployment) newScanner() (s scanner) {
	for _, addr := range d.options.Addrs {
		opts := d.universalOptions().Simple()
		opts.Addr = addr
		opts.DB = 0
		opts.DisableIdentity = true
		opts.MinIdleConns = 0
		opts.PipelinePoolSize = -1
		opts.MaxRetries = -1
		opts.DialerRetries = 1
		s = append(s, redis.NewClient(opts))
	}
	return s
}

func (s scanner) close() {
	for _, node := range s {
		_ = node.Close()
	}
}

// A role is what one node says of itself.
type role struct {
	index       int
	addr        string
	hasReplicas bool
	err         error // The error is nil only if the node says that it is the primary.
}

// scan returns the address of the primary. If several nodes claim that role, it prefers one with
// replicas, because an old primary that has restarted has none. Then it prefers current, and then
// the first in the file, so that all instances agree.
func (s scanner) scan(ctx context.Context, current string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, s[0].Options().ReadTimeout)
	defer cancel()
	roles := make(chan role, len(s))
	for i, node := range s {
		go func() {
			info, err := node.Info(ctx, "replication").Result()
			if err == nil && !strings.Contains(info, "role:master") {
				err = errors.New("it is a replica")
			}
			roles <- role{i, node.Options().Addr, !strings.Contains(info, "connected_slaves:0"), err}
		}()
	}

	var best role
	var errs []error
	awaitCurrent := current != ""
	for range s {
		r := <-roles
		awaitCurrent = awaitCurrent && r.addr != current
		winsTie := r.addr == current || (best.addr != current && r.index < best.index)
		outranks := r.hasReplicas && !best.hasReplicas
		switch {
		case r.err != nil:
			errs = append(errs, fmt.Errorf("%s: %w", r.addr, r.err))
		case best.addr == "", outranks, r.hasReplicas == best.hasReplicas && winsTie:
			best = r
		}
		if best.hasReplicas && !awaitCurrent {
			break // No other node can outrank this one, and some may hang.
		}
	}
	if best.addr == "" {
		return "", fmt.Errorf("redisson: none of nodeAddresses is a primary: %w", errors.Join(errs...))
	}
	return best.addr, nil
}
