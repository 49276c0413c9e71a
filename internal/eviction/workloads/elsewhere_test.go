package workloads

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/surge"
)

func webPod(ready, mark string) string {
	return fmt.Sprintf(`{"metadata":{"namespace":"shop","labels":{"pod-template-hash":"1"},"annotations":{%q:%q},
		"ownerReferences":[{"apiVersion":"apps/v1","kind":"ReplicaSet","name":"web-1","controller":true}]},
		"status":{"conditions":[{"type":"Ready","status":%q}]}}`, surge.MarkAnnotation, mark, ready)
}

func TestAWorkloadIsBackWithAsManyReadyPodsThatStay(t *testing.T) {
	ready := webPod("True", "")
	for name, c := range map[string]struct {
		replicas     int
		pods         string
		short, fails bool
	}{
		"both ready":          {replicas: 2, pods: ready + "," + ready},
		"short before":        {replicas: 3, pods: ready + "," + ready},
		"scaled down":         {replicas: 1, pods: ready},
		"one starting":        {replicas: 2, pods: ready + "," + webPod("False", ""), short: true},
		"one leaving too":     {replicas: 2, pods: ready + "," + webPod("True", "{}"), short: true},
		"pods cannot be read": {replicas: 2, fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				switch {
				case path.Base(r.URL.Path) == "web":
					fmt.Fprintf(w, `{"apiVersion":"apps/v1","kind":"Deployment","spec":{"replicas":%d,"selector":{"matchLabels":{"app":"web"}}}}`, c.replicas)
				case c.fails:
					w.WriteHeader(http.StatusInternalServerError)
				default:
					fmt.Fprintf(w, `{"apiVersion":"v1","kind":"PodList","items":[%s]}`, c.pods)
				}
			}))
			defer server.Close()
			api, err := kube.New(&rest.Config{Host: server.URL})
			if err != nil {
				t.Fatal(err)
			}
			short, detail, err := Client{api}.NotBack(t.Context(), []departure.Workload{{Kind: "Deployment", Namespace: "shop", Name: "web", Ready: 2}})
			if (len(short) > 0) != c.short || (err != nil) != c.fails {
				t.Errorf("got %q and %v", detail, err)
			}
		})
	}
}
