package main

import (
	"crypto/tls"
	"encoding/pem"
	"flag"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/internal/testenv/faultnet"
	"github.com/corral/corral/internal/testenv/redisproc"
	. "github.com/corral/corral/internal/testenv/redistest"
)

const password = "hunter2"

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// The test calls only parseURL, so that even a bug in parseURL dials no default address.
func TestThereIsNoDefaultAddress(t *testing.T) {
	for _, url := range []string{
		"", " ", "redis://", "redis:///0", "rediss://:6379", "redis://:pw@", "redis:x",
		"redis://?master_name=m", "unix://", "host:6379",
	} {
		if _, err := parseURL(url); err == nil {
			t.Errorf("%q is accepted", url)
		}
	}
}

func TestTheURLCannotChooseTimeoutsOrReplicas(t *testing.T) {
	addr := Real(t).Servers[0].Addr
	newRedis := func(query string) redis.UniversalClient {
		u, err := parseURL("redis://" + addr + "?" + query)
		Must(t, err)
		rdb, err := (&options{timeout: 7 * time.Second}).newRedis(*u, false)
		Must(t, err)
		t.Cleanup(func() { _ = rdb.Close() })
		return rdb
	}
	for _, query := range []string{"read_timeout=1", "master_name=m&read_timeout=1"} {
		Equal(t, "the timeout with "+query, newRedis(query).(*redis.Client).Options().ReadTimeout, 7*time.Second)
	}
	cluster := newRedis("read_only=true&route_randomly=true&route_by_latency=true").(*redis.ClusterClient).Options()
	Equal(t, "a Cluster's timeout", cluster.DialTimeout, 7*time.Second)
	Equal(t, "a Cluster reads from replicas", cluster.ReadOnly, false)
}

func TestMistakesInArguments(t *testing.T) {
	t.Parallel()
	addr := Real(t).Servers[0].Addr
	url := "redis://:" + password + "@" + addr
	for want, cases := range map[string][][]string{
		"no command was given": {{}},
		"no command":           {{url, "caches"}, {":" + password + "@" + addr}},
		"near it: caches":      {{"cache"}},
		"takes CACHE KEY":      {{"get", "users"}, {"get", "users", "1", "2"}},
		"takes CACHE":          {{"clear", "users", "42"}},
		"put -- before":        {{"del", "users", "-5"}, {"-" + url}},
		"invalid value":        {{"caches", "-timeout", url}},
		"-timeout must":        {{"caches", "-timeout", "0"}},
		"is empty":             {{"caches", "-redis", ""}, {"caches", "-config="}, {"caches", "-redis", url + "?master_name="}},
		"not both":             {{"caches", "-redis", url, "-config", "x"}},
		"in place of a file":   {{"caches", "-config", url}},
		"-prefix must":         {{"caches", "-prefix", "{a}"}, {"caches", "-prefix="}},
		"for a rediss":         {{"caches", "-cacert", "x"}},
		"a cache's name":       {{"clear", url}, {"clear", "a}b"}},
		"must start with":      {{"caches", "-redis", password + "@" + addr}},
		"malformed": {
			{"caches", "-redis", "redis://:" + password + "%@" + addr}, {"caches", "-redis", "redis://:" + password + "/@" + addr},
			{"caches", "-redis", "redis://" + addr + "#" + password}, {"caches", "-redis", "redis://" + addr + "?password=%" + password},
		},
		"invalid database number": {{"caches", "-redis", "redis://" + addr + "/" + password}},
		"invalid read_timeout duration": {
			{"caches", "-redis", url + "?read_timeout=x"}, {"caches", "-redis", url + "?master_name=m&read_timeout=x"},
			{"caches", "-redis", url + "?read_only=true&read_timeout=x"},
		},
		"invalid replica_only boolean": {{"caches", "-redis", url + "?master_name=m&replica_only=x"}},
		"unexpected option":            {{"caches", "-redis", "redis://" + addr + "?" + password}},
	} {
		for _, args := range cases {
			corral(t, url, nil, args...).expect(2, want).lacks(password)
		}
	}
}

func TestHelp(t *testing.T) {
	for _, args := range [][]string{{"-h"}, {"help"}, {"get", "--help"}} {
		corral(t, "redis://:"+password+"@", nil, args...).expect(0, "Usage").lacks(password)
	}
	manual, err := os.ReadFile("../../docs/command.md")
	Must(t, err)
	for _, text := range []string{usage, string(manual)} {
		for _, c := range commands {
			Equal(t, c.name+" is described", strings.Contains(text, strings.TrimSpace(c.name+" "+c.operands)), true)
		}
		new(options).flags().VisitAll(func(f *flag.Flag) { Equal(t, f.Name+" is described", strings.Contains(text, "-"+f.Name), true) })
	}
}

func TestPasswordsAndConfigurationFiles(t *testing.T) {
	t.Parallel()
	r := Real(t, "user app on >"+password+" ~* &* +@all")
	addr := r.Servers[0].Addr
	config := func(addr, password string) string {
		return file(t, "singleServerConfig:\n  address: redis://"+addr+"\n  username: app\n  password: "+password+"\n")
	}
	corral(t, "redis://app:"+password+"@"+addr, nil, "doctor").expect(0).lacks(password)
	corral(t, "not used", nil, "doctor", "-config", config(addr, password)).expect(0).lacks(password)
	corral(t, "redis://app:x"+password+"@"+addr, nil, "caches").expect(1, "WRONGPASS").lacks(password)
	corral(t, "", nil, "caches", "-config", filepath.Join(t.TempDir(), "none")).expect(1, "no such file")

	// Run the program in a process of its own, so that any log line of go-redis would show too.
	echoing := newSite(t, r.Behind(t, func(args []string) []string { return faultnet.Refusal("ERR \x1b[2J " + strings.Join(args, " ")) }))
	addr = strings.TrimPrefix(echoing.url, "redis://")
	for _, args := range [][]string{
		{"-redis", "redis://app:" + password + "@" + addr}, {"-redis", "redis://app:" + password + "@" + addr + "?master_name=m"},
		{"-config", config(addr, password)},
	} {
		program := exec.Command(os.Args[0], append(args, "caches")...)
		program.Env = append(os.Environ(), asProgram+"=1")
		output, _ := program.CombinedOutput()
		outcome{t, program.ProcessState.ExitCode(), string(output), ""}.expect(1, `\u001b[2J`).lacks(password)
		Equal(t, "lines in "+string(output), strings.Count(string(output), "\n"), 1)
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	plain := Real(t).Servers[0].Addr
	issuer := httptest.NewTLSServer(nil)
	defer issuer.Close()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: issuer.TLS.Certificates})
	Must(t, err)
	defer listener.Close()
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("tcp", plain); err == nil {
				go relay(client, server)
				go relay(server, client)
			}
		}
	}()
	addr := listener.Addr().String()
	authority := file(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})))

	corral(t, "rediss://"+addr, nil, "doctor", "-cacert", authority).expect(0, "a notification came back")
	corral(t, "rediss://"+addr, nil, "caches").expect(1, "-cacert")
	corral(t, "rediss://"+addr, nil, "caches", "-cacert", file(t, "x")).expect(1, "no certificate")
	corral(t, "rediss://"+addr, nil, "caches", "-cert", authority).expect(1, "-cert and -key")
	corral(t, "redis://"+addr, nil, "caches").expect(1, "rediss://")
}

func relay(to, from net.Conn) {
	defer to.Close()
	_, _ = io.Copy(to, from)
}

func TestAddressesThatCannotServe(t *testing.T) {
	t.Parallel()
	r := Own(t, redisproc.Sentinel)
	s := newSite(t, r)
	s.open("users")
	Must(t, r.Servers[0].Admin.Wait(ctx, 1, 0).Err())
	Eventually(t, "the invalidation log is on the replica", func() bool {
		return r.Servers[1].Admin.Exists(ctx, s.prefix+":{users}:ledger").Val() == 1
	})

	s.url = "redis://" + r.Servers[1].Addr
	s.run("del", "users", "1").expect(1, "not delivered", "give the primary's address")
	s.run("doctor").expect(1, "this is a replica")
	s.url = "redis://" + r.Sentinels[0].Addr
	s.run("caches").expect(1, "master_name")

	Must(t, r.Servers[1].Pause())
	defer func() { Must(t, r.Servers[1].Resume()) }()
	s.url = "redis://" + r.Servers[0].Addr
	s.run("doctor").expect(1, "no replica acknowledged")
	s.url = "redis://" + r.Servers[1].Addr
	s.run("caches", "-timeout", "200ms").expect(1, "cannot connect")
}
