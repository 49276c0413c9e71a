package request

import (
	"strings"
	"testing"

	"github.com/nodesteward/nodesteward/internal/departure"
)

func TestViewGivesEachPodOneLine(t *testing.T) {
	record := &departure.Record{Plan: departure.Plan{Action: departure.Drain}, Progress: departure.Progress{
		PodsLeft: 3,
		Blockers: []departure.Blocker{{Pod: "shop/db", Reason: "a budget holds it"}, {Pod: "shop/web", Reason: "a budget holds it"}},
		Surges:   []departure.Blocker{{Pod: "shop/web", Reason: "it does not surge: Recreate"}, {Pod: "shop/api", Reason: "its replacement is starting"}},
	}}
	var out strings.Builder
	NewView(&out).Show(record)
	const want = `plan: drain
pods: 3 left, 0 evicted, 0 overridden
  shop/db: a budget holds it
  shop/web: a budget holds it; it does not surge: Recreate
  shop/api: its replacement is starting
`
	if out.String() != want {
		t.Errorf("got:\n%s", &out)
	}
}
