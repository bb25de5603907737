package redisproc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/child"
)

// MasterName is the name that Sentinels know their primary by.
const MasterName = "corral"

// A Deployment is a set of servers that a client uses as one.
type Deployment struct {
	Servers   []*Server // Servers has the primaries and the replicas.
	Sentinels []*Server
	cluster   bool
}

// Options returns the addresses and mode of a client for d. All else is go-redis's default.
func (d *Deployment) Options() *redis.UniversalOptions {
	o := &redis.UniversalOptions{IsClusterMode: d.cluster}
	seeds := d.Servers[:1]
	if d.cluster {
		seeds = d.Servers
	} else if len(d.Sentinels) > 0 {
		seeds = d.Sentinels
		o.MasterName = MasterName
	}
	for _, s := range seeds {
		o.Addrs = append(o.Addrs, s.Addr)
	}
	return o
}

// Stop ends all the servers of d.
func (d *Deployment) Stop() {
	for _, s := range slices.Concat(d.Sentinels, d.Servers) {
		s.Stop()
	}
}

func (d *Deployment) add(config ...string) error {
	s, err := Start(config...)
	if err == nil {
		d.Servers = append(d.Servers, s)
	}
	return err
}

// build runs steps in order. If one fails, it stops the servers that d has so far.
func build(d *Deployment, steps ...func() error) (*Deployment, error) {
	for _, step := range steps {
		if err := step(); err != nil {
			d.Stop()
			return nil, err
		}
	}
	return d, nil
}

// Single starts one server, with lines added to its configuration.
func Single(config ...string) (*Deployment, error) {
	d := new(Deployment)
	return build(d, func() error { return d.add(config...) })
}

// Replicated starts a primary and its replica.
func Replicated() (*Deployment, error) {
	d, err := Single()
	if err != nil {
		return nil, err
	}
	return build(d, func() error { return d.add("replicaof 127.0.0.1 " + d.Servers[0].portText()) }, d.AwaitHealthy)
}

// Sentinel starts a primary, its replica and three Sentinels.
func Sentinel() (*Deployment, error) {
	d, err := Replicated()
	if err != nil {
		return nil, err
	}
	add := func() error {
		s, err := start(redisServer([]string{"--sentinel"},
			fmt.Sprintf("sentinel monitor %s 127.0.0.1 %d 2", MasterName, d.Servers[0].port),
			"sentinel down-after-milliseconds "+MasterName+" 2000",
			"sentinel failover-timeout "+MasterName+" 3000",
		))
		if err == nil {
			d.Sentinels = append(d.Sentinels, s)
		}
		return err
	}
	return build(d, add, add, add, d.AwaitHealthy)
}

// AwaitHealthy waits until every replica is in step with its primary, and the
// Sentinels or the Cluster's nodes agree on who that is.
func (d *Deployment) AwaitHealthy() error {
	return child.Await("a healthy deployment", func(ctx context.Context) bool {
		primaries := 0
		online := 0
		want := 1
		if d.cluster {
			want = clusterPrimaries
		}
		for _, s := range d.Servers {
			info := s.Admin.Info(ctx, "replication").Val()
			if strings.Contains(info, "role:master") {
				primaries++
				online += strings.Count(info, "state=online")
			} else if !strings.Contains(info, "master_link_status:up") {
				return false
			}
		}
		if primaries != want || online != len(d.Servers)-want {
			return false
		}
		if d.cluster {
			return d.clusterAgrees(ctx)
		}
		return d.sentinelsAgree(ctx)
	})
}

func (d *Deployment) sentinelsAgree(ctx context.Context) bool {
	for _, s := range d.Sentinels {
		p := d.primary(ctx, "")
		if p == nil || !strings.Contains(s.Admin.Info(ctx, "sentinel").Val(), "status=ok,address="+p.Addr+",slaves=1,sentinels=3") {
			return false
		}
	}
	return true
}

// Primary returns the primary that serves key, waiting for there to be one.
func (d *Deployment) Primary(key string) (p *Server, err error) {
	err = child.Await("a primary", func(ctx context.Context) bool {
		p = d.primary(ctx, key)
		return p != nil
	})
	return p, err
}

func (d *Deployment) primary(ctx context.Context, key string) *Server {
	if len(d.Sentinels) > 0 {
		addr, _ := d.Sentinels[0].Admin.Do(ctx, "sentinel", "get-master-addr-by-name", MasterName).StringSlice()
		return d.find(func(s *Server) bool { return s.Addr == strings.Join(addr, ":") })
	}
	return d.find(func(s *Server) bool { return s.Admin.Exists(ctx, key).Err() == nil && s.Info(ctx, "role") == "master" })
}

func (d *Deployment) find(match func(*Server) bool) *Server {
	if i := slices.IndexFunc(d.Servers, match); i >= 0 {
		return d.Servers[i]
	}
	return nil
}

// Failover promotes the replica of key's primary, while that primary is still running.
func (d *Deployment) Failover(key string) error {
	old, err := d.Primary(key)
	if err != nil {
		return err
	}
	ctx := context.Background()
	replica := d.find(func(s *Server) bool { return s.Info(ctx, "master_port") == old.portText() })
	if replica == nil {
		return errors.New("the primary has no replica")
	}
	// A failover that was accepted can still be abandoned, so it is requested again.
	var requested time.Time
	return child.Await("a failover to end", func(ctx context.Context) bool {
		due := time.Since(requested) > 6*time.Second && replica.Info(ctx, "role") == "slave"
		if due && d.requestFailover(ctx, replica) == nil {
			requested = time.Now()
		}
		return d.primary(ctx, key) == replica
	})
}

func (d *Deployment) requestFailover(ctx context.Context, replica *Server) error {
	if d.cluster {
		return replica.Admin.ClusterFailover(ctx).Err()
	}
	return d.Sentinels[0].Admin.Do(ctx, "sentinel", "failover", MasterName).Err()
}
