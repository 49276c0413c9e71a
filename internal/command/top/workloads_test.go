package top

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/kube"
)

func TestNamesPickPodsOfAReport(t *testing.T) {
	const pods = "cart cart-0 cart-x2x4z cart-7d9f8c6b5-x2x4z cart-api-7d9f8c6b5-x2x4z cart-redis carts"
	for name, want := range map[string]string{
		"cart": "cart cart-0 cart-x2x4z cart-7d9f8c6b5-x2x4z", "pods/cart": "cart", " Deployment.apps/cart-api ": "cart-api-7d9f8c6b5-x2x4z",
	} {
		var filter Filter
		var got []string
		err := filter.SetName(name)
		for _, pod := range strings.Fields(pods) {
			if filter.picksByName(cgroup.PodReport{Name: pod}) {
				got = append(got, pod)
			}
		}
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q picks %q, %v", name, got, err)
		}
	}
}

func TestTrimNeedsEveryReplicaToAgree(t *testing.T) {
	replica := func(verdict cgroup.Verdict, used, active float64) *row {
		return &row{
			ContainerReport: cgroup.ContainerReport{Verdict: verdict}, used: &used,
			limit: cgroup.CPU{LimitCores: new(1.0), ThrottledRatio: new(0.0), ActiveRatio: &active},
		}
	}
	for other, want := range map[*row]float64{
		replica(cgroup.OK, 0.2, 1): 0.3, replica(cgroup.OK, 0.2, 0.5): 0, replica(cgroup.OK, 0.6, 1): 0,
		replica(cgroup.Starved, 0.1, 1): 0, replica("", 0.1, 1): 0,
	} {
		got := 0.0
		if s := merge(replicasKey{}, []row{*replica(cgroup.OK, 0.1, 1), *other}, true).Suggestion; s != nil {
			got = s.LimitCores
		}
		if got != want {
			t.Errorf("beside a replica that is %s and uses %v: got %v, want %v", other.Verdict, *other.used, got, want)
		}
	}
}

func TestSuggestionsBecomeAPatch(t *testing.T) {
	const plain = `{containers: [{name: app, resources: {limits: {cpu: 100m, memory: 1Gi}, requests: {cpu: 50m}}}]}`
	raise := cgroup.Suggestion{LimitCores: 0.4, RequestCores: 0.1}
	for name, test := range map[string]struct {
		template   string
		qos        corev1.PodQOSClass
		replicas   Replicas
		suggestion cgroup.Suggestion
		want       string
	}{
		"guaranteed": {plain, corev1.PodQOSGuaranteed, Replicas{}, cgroup.Suggestion{LimitCores: 0.4, MemoryLimitBytes: 2 << 30},
			`{containers: [{name: app, resources: {limits: {cpu: 400m, memory: 2Gi}, requests: {cpu: 400m, memory: 2Gi}}}]}`},
		"a request over the limit": {plain, "", Replicas{}, cgroup.Suggestion{RequestCores: 0.2},
			`{containers: [{name: app, resources: {limits: {cpu: 200m}, requests: {cpu: 200m}}}]}`},
		"trimmed": {plain, "", Replicas{Verdict: cgroup.OK}, cgroup.Suggestion{LimitCores: 0.03},
			`{containers: [{name: app, resources: {limits: {cpu: 30m}, requests: {cpu: 30m}}}]}`},
		"already higher": {`{containers: [{name: app, resources: {limits: {cpu: 2}, requests: {cpu: 1}}}]}`, "", Replicas{}, raise, `{}`},
		"injected":       {`{containers: [{name: other}]}`, "", Replicas{}, raise, `{}`},
		"a native sidecar": {`{initContainers: [{name: app}]}`, "", Replicas{}, raise,
			`{initContainers: [{name: app, resources: {limits: {cpu: 400m}, requests: {cpu: 100m}}}]}`},
		"the pod's limit": {`{resources: {limits: {cpu: 100m}, requests: {cpu: 20m}}, containers: [{name: app}]}`, "", Replicas{SharesPodLimit: true}, raise,
			`{resources: {limits: {cpu: 400m}, requests: {cpu: 120m}}, containers: [{name: app, resources: {requests: {cpu: 100m}}}]}`},
		"the sum of limits": {plain, "", Replicas{SharesPodLimit: true, LimitCores: new(0.3)}, raise,
			`{containers: [{name: app, resources: {limits: {cpu: 200m}, requests: {cpu: 100m}}}]}`},
		"a variable from elsewhere": {`{containers: [{name: app, env: [{name: GOMAXPROCS, valueFrom: {}}]}]}`, "", Replicas{},
			cgroup.Suggestion{Env: []string{"GOMAXPROCS=1"}}, `{}`},
		"settings that no agent suggests": {plain, "", Replicas{},
			cgroup.Suggestion{Env: []string{"LD_PRELOAD=1"}, JavaOptions: []string{"-javaagent:x", "-Xmx1m -Dx=1", "-Xmx9m"}},
			`{containers: [{name: app, env: [{name: _JAVA_OPTIONS, value: -Xmx9m}]}]}`},
	} {
		edit := specEdit{pod: &corev1.Pod{Status: corev1.PodStatus{QOSClass: test.qos}}}
		var want podPatch
		if yaml.UnmarshalStrict([]byte(test.template), &edit.template) != nil || yaml.UnmarshalStrict([]byte(test.want), &want) != nil {
			t.Fatalf("%s does not parse", name)
		}
		test.replicas.Container, test.replicas.Suggestion = "app", &test.suggestion
		if edit.apply(test.replicas); !cmp.Equal(want, edit.patch) {
			t.Errorf("%s: %s", name, cmp.Diff(want, edit.patch))
		}
	}
}

func TestARemedyStaysAComment(t *testing.T) {
	text, err := render(Workload{"shop", "Deployment", "cart"}, podPatch{}, []string{"a\nevil: 1\u2028evil: 2"})
	if err != nil || strings.Count(text, "\n#") != 1 || strings.Contains(text, "\nevil") || strings.Contains(text, "\u2028") {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestAgentsAreAskedAFewAtOnce(t *testing.T) {
	pods, agents := map[podName]*pod{}, []string{}
	for i := range 3 * maxAsked {
		name := fmt.Sprint("n", i)
		pods[podName{name: name}] = &pod{node: name}
		agents = append(agents, fmt.Sprintf(`{"metadata":{"namespace":"a","name":%q},"spec":{"nodeName":%[1]q}}`, name))
	}
	var mu sync.Mutex
	var open, most int
	count := func(n int) {
		mu.Lock()
		defer mu.Unlock()
		open += n
		most = max(most, open)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if !strings.HasSuffix(r.URL.Path, route) {
			fmt.Fprintf(w, `{"kind":"PodList","apiVersion":"v1","items":[%s]}`, strings.Join(agents, ","))
			return
		}
		count(1)
		time.Sleep(50 * time.Millisecond)
		count(-1)
		fmt.Fprint(w, `{"time":"2026-01-01T00:00:00Z"}`)
	}))
	defer server.Close()
	api, err := kube.New(&rest.Config{Host: server.URL, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	answers := 0
	unanswered, err := (&Cluster{API: api}).askAgents(t.Context(), pods, func(*cgroup.Report) { answers++ })
	if err != nil || len(unanswered) > 0 || answers != len(pods) || most > maxAsked {
		t.Errorf("%d answers, %d at once, %v, %v", answers, most, unanswered, err)
	}
}
