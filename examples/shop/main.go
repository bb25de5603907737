// Command shop is a small web shop over PostgreSQL that uses Corral's cache and
// locks. It starts throwaway servers of its own, unless -redis and -postgres
// name others. docs/shop.md lists its routes.
//
// Its code is in the package service, which bench/shop runs too.
package main

import "github.com/corral/corral/examples/shop/service"

func main() { service.Main() }
