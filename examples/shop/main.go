// Command shop is a small web shop over PostgreSQL that uses Corral's cache and
// locks. It starts throwaway servers of its own, unless -redis and -postgres
// name others. docs/shop.md lists its routes.
//
// It has 1,000 products in the categories books, games, music and tools, each with a
// DATE that reads the same in every time zone. Product 1 is on sale, with 20 in stock.
// A listing takes up to 1,000 ids. The report runs at midnight UTC, or as -report-every
// says, and /metrics includes the follower's leader and lag.
//
// Its code is in the package service, which bench/shop runs too.
package main

import "github.com/corral/corral/examples/shop/service"

func main() { service.Main() }
