package roll

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
)

var reboot = departure.Request{ID: "roll", Action: departure.Reboot, BootID: "old", Options: departure.Options{RollLimit: 1}}

// askedNode is Ready, and has the request.
func askedNode(t *testing.T, bootID string, record *departure.Record) corev1.Node {
	t.Helper()
	n := corev1.Node{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}, ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "a"}}
	n.Status.NodeInfo.BootID, n.Status.Conditions = bootID, []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	if departure.Store(&n.Annotations, departure.RequestAnnotation, &reboot) != nil || departure.Store(&n.Annotations, departure.RecordAnnotation, record) != nil {
		t.Fatal("cannot store the request and the record")
	}
	return n
}

// deadWatch stands in for an API server as a laptop finds it on waking: the Node was listed long ago, and its watch is silent.
type deadWatch struct {
	listed, now    corev1.Node
	lists, patches atomic.Int32
}

func (s *deadWatch) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	list := corev1.NodeList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NodeList"}, Items: []corev1.Node{s.now}}
	switch {
	case r.URL.Query().Has("watch"):
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	case r.URL.Path != "/api/v1/nodes":
		if r.Method == http.MethodPatch {
			s.patches.Add(1)
		}
		_ = json.NewEncoder(w).Encode(s.now)
	default:
		switch s.lists.Add(1) {
		case 1:
			list.Items[0] = s.listed
		case 2:
			http.Error(w, "the network is not up yet", http.StatusBadGateway)
			return
		}
		_ = json.NewEncoder(w).Encode(list)
	}
}

func TestOnlyAFreshCopyOfANodeFailsIt(t *testing.T) {
	longAgo := time.Now().Add(-time.Hour)
	evicting := askedNode(t, "old", &departure.Record{
		Plan: departure.Plan{Action: departure.Reboot}, Notices: []departure.Notice{{Source: departure.Requested, ID: reboot.ID}},
		Progress: departure.Progress{Leaving: longAgo, GiveUpAt: longAgo},
	})
	for want, now := range map[State]corev1.Node{Done: askedNode(t, "new", nil), Failed: evicting} {
		t.Run(string(want), func(t *testing.T) {
			t.Parallel()
			cluster := &deadWatch{listed: evicting, now: now}
			server := httptest.NewServer(cluster)
			t.Cleanup(server.Close)
			api, err := kube.New(&rest.Config{Host: server.URL})
			if err != nil {
				t.Fatal(err)
			}
			r := &Roll{Request: reboot, Nodes: []*corev1.Node{&evicting}, api: api}
			progress, err := r.Follow(t.Context(), time.Hour, func(Progress) {})
			if withdrawn := cluster.patches.Load() > 0; err != nil || progress.Nodes[0].State != want || withdrawn != (want == Failed) {
				t.Errorf("got %v and %v; withdrawn: %t", progress.Nodes, err, withdrawn)
			}
		})
	}
}
