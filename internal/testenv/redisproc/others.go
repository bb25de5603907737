package redisproc

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"

	"github.com/corral/corral/internal/testenv/child"
)

// ErrNotInstalled matches the error for a program, other than redis-server, that is not on PATH.
var ErrNotInstalled = errors.New("not installed")

func onPath(name string) func() (string, error) {
	return func() (string, error) {
		path, err := exec.LookPath(name)
		if err != nil {
			return "", fmt.Errorf("%s is %w", name, ErrNotInstalled)
		}
		return path, nil
	}
}

func (d *Deployment) run(p program) error {
	s, err := start(p)
	if err == nil {
		d.Servers = append(d.Servers, s)
	}
	return err
}

// Valkey starts one Valkey server.
func Valkey() (*Deployment, error) {
	d, p := new(Deployment), redisServer(nil, `save ""`)
	p.binary = onPath("valkey-server")
	return build(d, func() error { return d.run(p) })
}

// Kvrocks starts a Kvrocks primary and its replica.
func Kvrocks() (*Deployment, error) {
	d := new(Deployment)
	add := func(more string) error {
		return d.run(program{
			binary: onPath("kvrocks"), args: func() []string { return []string{"-c", configFile} }, ready: ready,
			config: func(port int) string {
				const format = "bind 127.0.0.1\nport %d\ndir .\nlog-dir stdout\nworkers 2\nlua-strict-key-accessing yes\n%s\n"
				return fmt.Sprintf(format, port, more)
			},
		})
	}
	return build(d,
		func() error { return add("") },
		func() error { return add("slaveof 127.0.0.1 " + d.Servers[0].portText()) },
		func() error {
			return child.Await("a replica", func(ctx context.Context) bool {
				return d.Servers[0].Info(ctx, "connected_slaves") == "1"
			})
		})
}

// OneAddressCluster starts a Cluster of one node, to be used with a plain client. Like hosted
// services that hide their shards, it refuses a command whose keys are in two slots.
func OneAddressCluster(config ...string) (*Deployment, error) {
	d, err := Single(append(config, "cluster-enabled yes")...)
	if err != nil {
		return nil, err
	}
	s := d.Servers[0]
	return build(d,
		func() error { return s.Admin.ClusterAddSlotsRange(context.Background(), 0, clusterSlots-1).Err() },
		func() error {
			return child.Await("the slots", func(ctx context.Context) bool {
				return strings.Contains(s.Admin.ClusterInfo(ctx).Val(), "cluster_state:ok")
			})
		})
}

// Twemproxy starts nutcracker over three Redis servers. The proxy is the first of the Servers. It
// hangs up on HELLO, so go-redis needs a faultnet.Proxy before it.
func Twemproxy(hashTag string) (*Deployment, error) {
	binary, d := onPath("nutcracker"), new(Deployment)
	if _, err := binary(); err != nil {
		return nil, err
	}
	proxy := program{
		binary: binary, ready: regexp.MustCompile(`started on pid`), logsBeforeListening: true,
		args: func() []string {
			return []string{"-c", configFile, "-o", logFile, "-p", "pid", "-a", "127.0.0.1", "-s", strconv.Itoa(freePort())}
		},
		config: func(port int) string {
			text := fmt.Sprintf("pool:\n  listen: %s\n  redis: true\n  hash: murmur\n", child.Loopback(port))
			if hashTag != "" {
				text += fmt.Sprintf("  hash_tag: %q\n", hashTag)
			}
			text += "  servers:\n"
			for _, s := range d.Servers {
				text += "   - " + s.Addr + ":1\n"
			}
			return text
		},
	}
	add := func() error { return d.add() }
	return build(d, add, add, add, func() error {
		if err := d.run(proxy); err != nil {
			return err
		}
		d.Servers[0], d.Servers[3] = d.Servers[3], d.Servers[0]
		return nil
	})
}
