package main

import (
	"os"
	"runtime"
	"runtime/debug"
)

func tuneAgentProcess() {
	keepRuntimeSmall()
	noticeSilentConnections()
}

// keepRuntimeSmall replaces two of Go's defaults, unless their variables are set.
func keepRuntimeSmall() {
	// The runtime keeps caches for each core that it may use, and wakes a second thread to look for work on every poll.
	// A drain needs a third of one core.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	// The heap is a few MiB, so collecting it costs little, and letting it double costs every node as much again.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(33)
	}
}

// noticeSilentConnections makes client-go drop a dead connection to the API server within 7 s.
// Its defaults take 45 s, during which every retry uses that same connection. They can be set only by variable.
func noticeSilentConnections() {
	for name, seconds := range map[string]string{"HTTP2_READ_IDLE_TIMEOUT_SECONDS": "3", "HTTP2_PING_TIMEOUT_SECONDS": "4"} {
		if os.Getenv(name) == "" {
			_ = os.Setenv(name, seconds) // the names are valid
		}
	}
}
