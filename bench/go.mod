module github.com/corral/corral/bench

go 1.26.0

require github.com/corral/corral v0.0.0

replace github.com/corral/corral => ../
