//go:build integration

package integration

import (
	"context"
	"encoding/xml"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/nodesteward/nodesteward/test/lab/demo"
	"github.com/nodesteward/nodesteward/test/lab/parts"
)

// demoWatcher collects the demo's output, and calls then once it has seen the words.
type demoWatcher struct {
	strings.Builder
	words string
	then  func()
}

func (w *demoWatcher) Write(text []byte) (int, error) {
	if strings.Contains(string(text), w.words) {
		w.then()
	}
	return w.Builder.Write(text)
}

// The demo's tests are not parallel: its waits are too short to share two cores.
func TestDemoShowsAWholeDeparture(t *testing.T) {
	var out strings.Builder
	timeline, err := demo.Run(t.Context(), &out)
	if err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	if !containsAll(out.String(), "cart under kubectl drain: 0 of", "node/node-d drained", "the scheduler picks node-c", "last safe moment", "kubelet stopped", "Node deleted", "9 pods",
		"while the old pod still serves", "requests to search FAIL", "requests to search are served again") {
		t.Errorf("the demo printed:\n%s", &out)
	}
	if _, end, _ := strings.Cut(out.String(), "$ nodesteward history --pod shop/legacy-"); !containsAll(end,
		"spot interruption", "disruption budget was overridden", "grace period", "Its replacement legacy-", "Node deleted") {
		t.Errorf("the demo ends with:\n%s", end)
	}
	if on, off := timeline.Requests["checkout"], timeline.Requests["search"]; len(on.Served) == 0 || len(on.Failed) > 0 || len(off.Failed) < 50 {
		t.Errorf("with surge %s, and with surge off %s", on, off)
	}
	if timeline.OutOfBalancer.IsZero() {
		t.Error("the node never left the balancer")
	}
	must(t, xml.Unmarshal(timeline.SVG(), new(struct{})))
}

func TestDemoRefusesToRunWithoutTraffic(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv(parts.CacheVariable, t.TempDir())
	if _, err := demo.Run(t.Context(), io.Discard); err == nil || !strings.Contains(err.Error(), "apt-get install haproxy") {
		t.Errorf("the demo ended with %v", err)
	}
}

func TestDemoCleansUpWhenInterrupted(t *testing.T) {
	// Not t.TempDir: the path of a socket has at most 107 bytes.
	dir, err := os.MkdirTemp("", "demo")
	must(t, err)
	defer os.RemoveAll(dir)
	t.Setenv("TMPDIR", dir)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()

	if _, err := demo.Run(ctx, &demoWatcher{words: "Someone runs kubectl", then: interrupt}); !errors.Is(err, context.Canceled) {
		t.Errorf("the demo ended with %v", err)
	}
	if left, err := os.ReadDir(dir); len(left) > 0 || err != nil {
		t.Errorf("it left %v behind: %v", left, err)
	}
}
