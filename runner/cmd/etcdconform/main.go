// Command etcdconform tests an etcd on real clusters. docs/command-line.md is its manual.
package main

import (
	"github.com/etcdconform/etcdconform/runner"
	"github.com/etcdconform/etcdconform/suites"
)

func main() { runner.RunMain(suites.ListBuiltin()...) }
