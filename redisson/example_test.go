package redisson_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"

	"github.com/corral/corral/internal/testenv/redistest"
	"github.com/corral/corral/lock"
	"github.com/corral/corral/redisson"
)

func Example() {
	server, stop := redistest.ForExample()
	defer stop()
	_ = os.Setenv("SHOP_REDIS", server.Options().Addr)
	defer os.Unsetenv("SHOP_REDIS")

	cfg, err := redisson.Parse([]byte(`
singleServerConfig:
  address: redis://${SHOP_REDIS}
  password: ${SHOP_REDIS_PASSWORD:-null}
lockWatchdogTimeout: 15000
nettyThreads: 8
`))
	if err != nil {
		log.Fatal(err)
	}
	for _, warning := range cfg.Warnings() {
		fmt.Println(warning)
	}
	rdb, err := cfg.NewRedis()
	if err != nil {
		log.Fatal(err)
	}
	defer rdb.Close()
	locks, err := lock.NewClient(rdb, cfg.LockOptions())
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	// The lock that Java takes with redisson.getLock("stock:42").
	err = locks.Reentrant("stock:42").Do(context.Background(), func(context.Context) error {
		fmt.Println("holding stock:42")
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// line 6: nettyThreads: has no effect in Go
	// holding stock:42
}

func ExampleParse_error() {
	_, err := redisson.Parse([]byte(`
clusterServersConfig:
  nodeAddresses:
    - redis://:s3cret@cache-1.example:0
`))
	fmt.Println(err)
	// Output:
	// redisson: line 4: clusterServersConfig.nodeAddresses: must have a port from 1 to 65535
}

func ExampleLoad() {
	cfg, err := redisson.Load("redisson.yml")
	if err != nil {
		fmt.Println(errors.Is(err, fs.ErrNotExist))
		return
	}
	fmt.Println(cfg.Warnings())
	// Output: true
}
