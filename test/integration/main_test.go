//go:build integration

// Package integration tests the real binary against a real control plane. See docs/testing.md.
package integration

import (
	"context"
	"flag"
	"os"
	"sync"
	"testing"

	"github.com/nodesteward/nodesteward/test/lab"
)

// The tests mostly wait, so many more can run at once than there are cores.
const defaultParallel = "16"

var (
	// shared is the control plane of every scene that does not ask for its own. It starts on first use.
	shared     *lab.Cluster
	sharedOnce = sync.OnceValue(func() (err error) {
		shared, err = lab.Start(context.Background(), lab.Options{})
		return err
	})
	// privateSlots bounds the private control planes, each of which costs 15 s of CPU to start.
	privateSlots = make(chan struct{}, 2)
)

func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", defaultParallel); err != nil {
		panic(err)
	}
	code := m.Run()
	if shared != nil {
		shared.Close()
	}
	os.Exit(code)
}

// newScene makes the test parallel, and gives it a namespace of its own on the shared control plane.
func newScene(t *testing.T) *scene {
	t.Helper()
	t.Parallel()
	must(t, sharedOnce())
	return sceneOn(t, shared)
}

// newPrivateScene is newScene on a control plane of its own. It is for tests that stop the API server,
// register a webhook for every pod, or count all nodes.
func newPrivateScene(t *testing.T, options lab.Options) *scene {
	t.Helper()
	t.Parallel()
	privateSlots <- struct{}{}
	t.Cleanup(func() { <-privateSlots })
	cluster, err := lab.Start(t.Context(), options)
	must(t, err)
	t.Cleanup(cluster.Close)
	return sceneOn(t, cluster)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
