// Package simulation drives the real policy and steps on a fake clock, through random worlds in
// which any call can fail, hang or crash the agent, and checks the rules that must always hold.
//
// A seed fixes the world and its faults. The order of goroutines that wake in the same instant is
// Go's, so a rare failure may need a few tries of its seed.
package simulation

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"testing/synctest"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
)

var (
	runs       = flag.Uint64("runs", 2000, "how many worlds to simulate")
	firstSeed  = flag.Uint64("seed", 1, "the first world's seed")
	storyLines = flag.Int("story", 120, "how many lines of a failed world's story to print")
)

func TestMain(m *testing.M) {
	// A failed watch would log, and then sleep under a lock that all worlds share.
	utilruntime.ErrorHandlers = nil
	klog.SetLogger(klog.Logger{})
	debug.SetGCPercent(1600) // the heap is tiny, and would be collected all the time
	m.Run()
}

func TestRulesHold(t *testing.T) {
	var mu sync.Mutex
	reached := map[string]int{}
	workers := uint64(runtime.GOMAXPROCS(0))
	t.Run("worlds", func(t *testing.T) {
		for worker := range workers {
			t.Run(fmt.Sprint(worker), func(t *testing.T) {
				t.Parallel()
				for seed := *firstSeed + worker; seed < *firstSeed+*runs; seed += workers {
					w := simulate(t, seed, (*world).populate)
					mu.Lock()
					for milestone := range w.reached {
						reached[milestone]++
					}
					mu.Unlock()
				}
			})
		}
	})
	t.Logf("%d worlds; of them: %v", *runs, reached)

	// Rules hold trivially in worlds where nothing happens.
	for _, milestone := range milestones {
		if *runs >= 1000 && !t.Failed() && reached[milestone] == 0 {
			t.Errorf("no world reached %q", milestone)
		}
	}
}

var milestones = []string{
	"crash", "clock jump", "evicted", "overridden", "kubelet stopped", "Node deleted", "kubelet revived",
	"hook completed", "replaced", "registered again", "drained", "incomplete", "gave-up", "cancelled", "refused", "gone", "back in service",
	"marked with a slot", "later tier in its turn", "waited for the balancers", "lingered", "prompt", "slot handed over", "hook kept waiting", "shutdown held",
	"operator let go", "slow call succeeded", "list corrected the watch", "stalled", "request marked",
	"surged", "replaced before its eviction", "surge undone", "last ready pod kept",
	"history checked", "history resumed", "history hung",
	"rebooted", "held by a pause", "stopped by a pause", "workloads checked", "roll halted", "roll halted elsewhere",
}

func simulate(t *testing.T, seed uint64, populate func(*world)) (w *world) {
	synctest.Test(t, func(*testing.T) {
		w = newWorld(seed)
		w.live(populate)
	})
	if w.broken != "" {
		t.Fatalf("seed %d: %s\nagain: go test ./test/simulation -seed %d -runs 1\n%+v\n%s", seed, w.broken, seed, w.setting, w.lately())
	}
	return w
}
