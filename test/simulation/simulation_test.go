// Package simulation drives the real policy and steps on a fake clock, through random worlds in
// which any call can fail, hang or crash the agent, and checks the rules that must always hold.
//
// A world is a single node under every kind of notice (world_test.go), a cluster that rolls (cluster_test.go),
// or a group whose launches have failed (launches_test.go).
// A seed fixes how it starts. It fixes neither the agents' jitter nor the order of goroutines that wake in the same
// instant, so a rare failure may need many tries of its seed.
package simulation

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
)

var (
	runs       = flag.Uint64("runs", 200, "how many single nodes to simulate, with a cluster for every ten")
	firstSeed  = flag.Uint64("seed", 1, "the first world's seed")
	failures   = flag.Int64("failures", 1, "after how many failed worlds to stop")
	storyLines = flag.Int("story", 120, "how many lines of a failed world's story to print")
)

const worldsPerCluster = 10

func TestMain(m *testing.M) {
	// A failed watch would log, and then sleep under a lock that all worlds share.
	utilruntime.ErrorHandlers = nil
	klog.SetLogger(klog.Logger{})
	debug.SetGCPercent(1600) // the heap is tiny, and would be collected all the time
	m.Run()
}

func TestRulesHold(t *testing.T) {
	explore(t, *runs, 10000, milestones, func(t *testing.T, seed uint64) *stage { return simulate(t, seed, (*world).populate).stage })
}

func TestClustersKeepTheirServices(t *testing.T) {
	explore(t, (*runs+worldsPerCluster-1)/worldsPerCluster, 500, clusterMilestones, func(t *testing.T, seed uint64) *stage {
		return simulateCluster(t, seed, randomSetting, (*cluster).populate).stage
	})
}

// explore runs so many seeds. Rules hold trivially where nothing happens, so enough worlds must reach every milestone.
func explore(t *testing.T, worlds, enough uint64, milestones []string, run func(*testing.T, uint64) *stage) {
	var mu sync.Mutex
	var failed atomic.Int64
	reached := map[string]int{}
	workers := uint64(runtime.GOMAXPROCS(0))
	t.Run("worlds", func(t *testing.T) {
		for worker := range workers {
			t.Run(fmt.Sprint(worker), func(t *testing.T) {
				t.Parallel()
				for seed := *firstSeed + worker; seed < *firstSeed+worlds && failed.Load() < *failures; seed += workers {
					s := run(t, seed)
					if s.broken != "" {
						failed.Add(1)
					}
					mu.Lock()
					for milestone := range s.reached {
						reached[milestone]++
					}
					mu.Unlock()
				}
			})
		}
	})
	t.Logf("%d worlds; of them: %v", worlds, reached)
	for _, milestone := range milestones {
		if worlds >= enough && !t.Failed() && reached[milestone] == 0 {
			t.Errorf("no world reached %q", milestone)
		}
	}
}

var clusterMilestones = []string{
	"crash", "outage", "rebooted", "replaced", "gave-up", "roll succeeded", "roll failed", "roll retried", "healthy to the end",
	"held by a budget", "went with a spare", "went within the allowance", "went as unplaceable", "went without a surge",
	"two nodes out", "put off", "evicted by another tool",
}

var milestones = []string{
	"crash", "clock jump", "evicted", "overridden", "kubelet stopped", "Node deleted", "kubelet revived",
	"hook completed", "replaced", "registered again", "drained", "incomplete", "gave-up", "cancelled", "refused", "gone", "back in service",
	"marked with a slot", "later tier in its turn", "waited for the balancers", "lingered", "prompt", "slot handed over",
	"hook kept waiting", "shutdown held",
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
	w.conclude(t, seed, w.setting)
	return w
}

func simulateCluster(t *testing.T, seed uint64, setting func(*stage) clusterSetting, script func(*cluster)) (c *cluster) {
	synctest.Test(t, func(*testing.T) {
		c = &cluster{stage: newStage(seed)}
		c.clusterSetting = setting(c.stage)
		c.live(script)
	})
	described := fmt.Sprintf("%+v", c.clusterSetting)
	for _, a := range c.apps {
		described += fmt.Sprintf("\n%+v", a.appSpec)
	}
	c.conclude(t, seed, described)
	return c
}

func (s *stage) conclude(t *testing.T, seed uint64, setting any) {
	if s.broken != "" {
		test, _, _ := strings.Cut(t.Name(), "/")
		again := fmt.Sprintf("go test ./test/simulation -run %s -seed %d -runs 1 -count 100 -failfast", test, seed)
		t.Errorf("seed %d: %s\nagain: %s\n%+v\n%s", seed, s.broken, again, setting, s.lately())
	}
}
