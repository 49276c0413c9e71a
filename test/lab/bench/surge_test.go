package bench

import (
	"maps"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/test/lab"
)

func TestCountRequestsLeavesOutOnlyRetriesAndEvents(t *testing.T) {
	got, retries := countRequests([]lab.Request{
		{Verb: "create", Resource: "events", Code: 201},
		{Verb: "create", Resource: "pods/eviction", Name: "a", Code: 429},
		{Verb: "create", Resource: "pods/eviction", Name: "b", Code: 201},
		{Verb: "create", Resource: "pods/eviction", Name: "a", Code: 201},
		{Verb: "patch", Resource: "nodes", Name: "n", Code: 500},
		{Verb: "patch", Resource: "nodes", Name: "n", Code: 200},
		{Verb: "patch", Resource: "nodes", Name: "n", Code: 200},
		{Verb: "watch", Resource: "pods", Code: 500},
		{Verb: "watch", Resource: "pods", Code: 200},
		{Verb: "watch", Resource: "pods", Code: 200},
		{Verb: "watch", Resource: "pods", LabelSelector: "app=web", Code: 200},
	})
	if want := map[string]int{"create pods/eviction": 2, "patch nodes": 2, "watch pods": 3}; !maps.Equal(got, want) || retries != 3 {
		t.Errorf("got %v and %d retries, want %v and 3", got, retries, want)
	}
}

func TestLastPatchNeedsEveryPod(t *testing.T) {
	requests := []lab.Request{
		{At: time.Unix(1, 0), Verb: "patch", Resource: "pods", Name: "a", Code: 200},
		{At: time.Unix(2, 0), Verb: "patch", Resource: "pods", Name: "b", Code: 200},
		{At: time.Unix(3, 0), Verb: "patch", Resource: "pods", Name: "c", Code: 403},
		{At: time.Unix(4, 0), Verb: "patch", Resource: "nodes", Name: "n", Code: 200},
	}
	if at, err := lastPatch(requests, 2); err != nil || at.Unix() != 2 {
		t.Errorf("got %v, %v", at, err)
	}
	if _, err := lastPatch(requests, 3); err == nil {
		t.Error("a refused patch was taken for a surge")
	}
}

func TestRequirePodSelectors(t *testing.T) {
	for request, allowed := range map[lab.Request]bool{
		{Verb: "list", Resource: "pods"}:                                      false,
		{Verb: "watch", Resource: "pods", Namespace: "shop"}:                  false,
		{Verb: "watch", Resource: "pods", LabelSelector: "app=web"}:           true,
		{Verb: "list", Resource: "pods", FieldSelector: "spec.nodeName=node"}: true,
		{Verb: "list", Resource: "services"}:                                  true,
	} {
		if err := requirePodSelectors([]lab.Request{request}); (err == nil) != allowed {
			t.Errorf("%+v: got %v", request, err)
		}
	}
}
