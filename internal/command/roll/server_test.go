package roll

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// apiServer stands in for the API server's Nodes. It notes the patches that would apply, and its watches are silent.
type apiServer struct {
	nodes []corev1.Node

	mu sync.Mutex
	// earlier holds the answers to the first lists. Nil is a failure.
	earlier [][]corev1.Node
	patches map[string]string
}

func (s *apiServer) start(t *testing.T) *kube.Client {
	t.Helper()
	s.patches = map[string]string{}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	api, err := kube.New(&rest.Config{Host: server.URL, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	return api
}

func (s *apiServer) patchOf(name string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.patches[name]
}

func (s *apiServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if r.URL.Query().Has("watch") {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		return
	}
	if strings.Contains(r.URL.Path, "/leases") {
		serveLeases(w, r)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.nodes, func(n corev1.Node) bool { return n.Name == path.Base(r.URL.Path) }); i >= 0 {
		body, _ := io.ReadAll(r.Body)
		if r.Method == http.MethodPatch && !applies(body, s.nodes[i]) {
			w.WriteHeader(http.StatusUnprocessableEntity)
			return
		}
		s.patches[s.nodes[i].Name] += string(body)
		_ = json.NewEncoder(w).Encode(s.nodes[i])
		return
	}
	list := corev1.NodeList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NodeList"}, Items: s.nodes}
	if len(s.earlier) > 0 {
		list.Items, s.earlier = s.earlier[0], s.earlier[1:]
	}
	if list.Items == nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	_ = json.NewEncoder(w).Encode(list)
}

func applies(body []byte, n corev1.Node) bool {
	document, _ := json.Marshal(n)
	patch, err := jsonpatch.DecodePatch(body)
	if err == nil {
		_, err = patch.Apply(document)
	}
	return err == nil
}

// serveLeases has none, and takes each that is created without keeping it.
func serveLeases(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Method == http.MethodPost:
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	case path.Base(r.URL.Path) == "leases":
		_, _ = io.WriteString(w, `{"apiVersion":"coordination.k8s.io/v1","kind":"LeaseList"}`)
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}
