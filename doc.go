// Package corral is a two-level cache that loads each miss once for a whole fleet,
// and the Redis locks that such services need. Its code is in these packages:
//
//   - [github.com/corral/corral/cache]: the cache. Start here.
//   - [github.com/corral/corral/loader]: what values are loaded with.
//   - [github.com/corral/corral/codec]: how values are stored.
//   - [github.com/corral/corral/lock]: locks that Redisson's can share.
//   - [github.com/corral/corral/redisson]: clients from redisson.yml.
//   - [github.com/corral/corral/telemetry/prom] and
//     [github.com/corral/corral/telemetry/otel]: metrics and traces.
//
// cache_test.go, beside this file, shows the main promises at work. docs/contributing.md is the map
// of the code.
package corral
