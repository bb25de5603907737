package redisproc

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/corral/corral/internal/testenv/child"
)

const (
	clusterPrimaries = 3
	clusterSlots     = 16384
)

// Cluster starts a Cluster of three primaries. If replicas is set, each has a replica.
func Cluster(replicas bool) (*Deployment, error) {
	d := &Deployment{cluster: true}
	nodes := clusterPrimaries
	if replicas {
		nodes *= 2
	}
	var steps []func() error
	for range nodes {
		steps = append(steps, func() error {
			return d.add("cluster-enabled yes", "cluster-node-timeout 2000", "cluster-require-full-coverage no",
				"cluster-replica-validity-factor 0", "repl-ping-replica-period 1")
		})
	}
	return build(d, append(steps, d.form, d.AwaitHealthy)...)
}

func (s *Server) nodeID(ctx context.Context) string {
	id, _ := s.Admin.Do(ctx, "cluster", "myid").Text()
	return id
}

// form joins the servers into a Cluster: it assigns the slots, and then the replicas.
func (d *Deployment) form() (err error) {
	ctx := context.Background()
	for i, s := range d.Servers {
		err = errors.Join(err, s.Admin.Do(ctx, "cluster", "set-config-epoch", i+1).Err())
		if i < clusterPrimaries {
			first := i * clusterSlots / clusterPrimaries
			next := (i + 1) * clusterSlots / clusterPrimaries
			err = errors.Join(err, s.Admin.ClusterAddSlotsRange(ctx, first, next-1).Err())
		}
		for _, other := range d.Servers[:i] {
			err = errors.Join(err, s.Admin.ClusterMeet(ctx, "127.0.0.1", other.portText()).Err())
		}
	}
	for i, s := range d.Servers[clusterPrimaries:] {
		err = errors.Join(err, child.Await("a replica to join", func(ctx context.Context) bool {
			return s.Admin.ClusterReplicate(ctx, d.Servers[i].nodeID(ctx)).Err() == nil
		}))
	}
	return err
}

func (d *Deployment) clusterAgrees(ctx context.Context) bool {
	for _, s := range d.Servers {
		info := s.Admin.ClusterInfo(ctx).Val()
		nodes := s.Admin.ClusterNodes(ctx).Val()
		slotsServed := strings.Contains(info, "cluster_state:ok") && strings.Contains(info, "cluster_slots_ok:16384")
		replicasKnown := strings.Count(nodes, "slave") == len(d.Servers)-clusterPrimaries
		if !slotsServed || !replicasKnown || strings.Contains(nodes, "fail") {
			return false
		}
	}
	return true
}

// MigrateSlot moves key's slot to another primary. halfway, unless nil, is called
// when the slot's keys have moved and the slot has not.
func (d *Deployment) MigrateSlot(key string, halfway func()) error {
	ctx := context.Background()
	from, err := d.Primary(key)
	if err != nil {
		return err
	}
	isPrimary := func(s *Server) bool { return s.Info(ctx, "role") == "master" }
	to := d.find(func(s *Server) bool { return s != from && isPrimary(s) })
	slot := int(from.Admin.ClusterKeySlot(ctx, key).Val())
	setSlot := func(on *Server, state string, node *Server) {
		err = errors.Join(err, on.Admin.Do(ctx, "cluster", "setslot", slot, state, node.nodeID(ctx)).Err())
	}
	setSlot(to, "importing", from)
	setSlot(from, "migrating", to)
	for err == nil {
		keys := from.Admin.ClusterGetKeysInSlot(ctx, slot, 100).Val()
		if len(keys) == 0 {
			break
		}
		args := []any{"migrate", "127.0.0.1", to.port, "", 0, 5000, "replace", "keys"}
		for _, key := range keys {
			args = append(args, key)
		}
		err = from.Admin.Do(ctx, args...).Err()
	}
	if halfway != nil {
		halfway()
	}
	setSlot(to, "node", to)
	for _, s := range d.Servers {
		if s != to && isPrimary(s) {
			setSlot(s, "node", to)
		}
	}
	if err != nil {
		return fmt.Errorf("migrating slot %d: %w", slot, err)
	}
	return nil
}
