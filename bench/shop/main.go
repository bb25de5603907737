// Command shop is another name for examples/shop.
package main

import "github.com/corral/corral/examples/shop/service"

func main() { service.Main() }
