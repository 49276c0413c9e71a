package main

import (
	"os"
	"runtime"
	"runtime/debug"
)

// keepRuntimeSmall replaces two of Go's defaults, unless their variables are set.
func keepRuntimeSmall() {
	// The runtime keeps caches and threads for each core that it may use, and a node can have hundreds.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 2))
	}
	// The heap is a few MiB, so collecting it costs little, and letting it double costs every node as much again.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(33)
	}
}
