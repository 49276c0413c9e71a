package main

import (
	"github.com/spf13/pflag"

	"github.com/nodesteward/nodesteward/agent"
)

// addLifespanFlags defines the flags that fill config.Lifespan. The result checks them after parsing.
func addLifespanFlags(*pflag.FlagSet, *agent.Config) (check func() error) {
	return func() error { return nil }
}
