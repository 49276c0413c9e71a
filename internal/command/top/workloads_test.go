package top

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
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
		err := filter.Name.Set(name)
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
		got, both := 0.0, []row{*replica(cgroup.OK, 0.1, 1), *other}
		merged := merge(replicasKey{}, both)
		if merged.trim(both, len(both)); merged.Suggestion != nil {
			got = merged.Suggestion.LimitCores
		}
		if got != want {
			t.Errorf("beside a replica that is %s and uses %v: got %v, want %v", other.Verdict, *other.used, got, want)
		}
	}
}

// clusterOf serves a list of pods, and other objects by the end of their path.
func clusterOf(t *testing.T, pods []string, objects map[string]string) *Cluster {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if name := path.Base(r.URL.Path); name != "pods" {
			fmt.Fprint(w, objects[name])
			return
		}
		fmt.Fprintf(w, `{"kind":"PodList","apiVersion":"v1","items":[%s]}`, strings.Join(pods, ","))
	}))
	t.Cleanup(server.Close)
	api, err := kube.New(&rest.Config{Host: server.URL, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	return &Cluster{API: api}
}

func ownedBy(kind, owner, name string) string {
	return fmt.Sprintf(`{"metadata":{"namespace":"a","name":%q,"ownerReferences":[{"kind":%q,"name":%q,"controller":true}]}}`, name, kind, owner)
}

func reportOf(pod string, app cgroup.ContainerReport) cgroup.PodReport {
	app.Name = "app"
	return cgroup.PodReport{Namespace: "a", Name: pod, Containers: []cgroup.ContainerReport{app}}
}

func TestTrimNeedsFiguresFromEveryPod(t *testing.T) {
	cluster := clusterOf(t, []string{ownedBy("StatefulSet", "db", "db-0"), ownedBy("StatefulSet", "db", "db-1")}, nil)
	quiet := cgroup.ContainerReport{
		Verdict: cgroup.OK, CPU: &cgroup.CPU{UsedCores: new(0.1), LimitCores: new(4.0), ThrottledRatio: new(0.0), ActiveRatio: new(1.0)},
	}
	both := []cgroup.PodReport{reportOf("db-0", quiet), reportOf("db-1", quiet)}
	for seen, want := range map[int]string{1: "only 1 of its 2 pods", 2: "lower the CPU limit of 4000m to 150m"} {
		summary, err := cluster.Summarize(t.Context(), Query{By: Ungrouped, Trim: true}, &cgroup.Report{Pods: both[:seen]})
		if err != nil {
			t.Fatal(err)
		}
		if got := summary.Containers[0]; !strings.Contains(got.Remedy, want) || (got.Suggestion != nil) != (seen == 2) {
			t.Errorf("with figures from %d pods: got %+v: %s", seen, got.Suggestion, got.Remedy)
		}
	}
}

func TestJobsOfOneCronJobGetOnePatch(t *testing.T) {
	cluster := clusterOf(t, []string{ownedBy("Job", "report-1", "p1"), ownedBy("Job", "report-2", "p2")}, map[string]string{
		"p1": "{}", "p2": "{}", "report-1": ownedBy("CronJob", "report", "report-1"), "report-2": ownedBy("CronJob", "report", "report-2"),
		"report": `{"spec":{"jobTemplate":{"spec":{"template":{"spec":{"containers":[{"name":"app"}]}}}}}}`,
	})
	needs := func(cores float64) cgroup.ContainerReport {
		return cgroup.ContainerReport{Verdict: cgroup.Throttled, CPU: &cgroup.CPU{}, Suggestion: &cgroup.Suggestion{LimitCores: cores}}
	}
	summary, err := cluster.Summarize(t.Context(), Query{By: Ungrouped}, &cgroup.Report{Pods: []cgroup.PodReport{reportOf("p1", needs(0.4)), reportOf("p2", needs(0.8))}})
	if err != nil {
		t.Fatal(err)
	}
	if patch, err := cluster.Patch(t.Context(), summary); err != nil || strings.Count(patch, "name: app") != 1 || !strings.Contains(patch, "cpu: 800m") {
		t.Errorf("got %s, %v", patch, err)
	}
}

func TestSuggestionsBecomeAPatch(t *testing.T) {
	const plain = `{containers: [{name: app, resources: {limits: {cpu: 100m, memory: 1Gi}, requests: {cpu: 50m}}}]}`
	const java = `{containers: [{name: app, env: [{name: _JAVA_OPTIONS}]}]}`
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
		"guaranteed, and too large for its node": {
			`{containers: [{name: app, resources: {limits: {cpu: 2}, requests: {cpu: 2}}}]}`, corev1.PodQOSGuaranteed, Replicas{},
			cgroup.Suggestion{LimitCores: 8, RequestCores: 3.2, LimitOverNode: true}, `{}`},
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
		"a heap under the template's": {`{containers: [{name: app, env: [{name: JAVA_TOOL_OPTIONS, value: -Xms4g}]}]}`, "", Replicas{},
			cgroup.Suggestion{JavaOptions: []string{"-Xmx1536m"}}, `{}`},
		"a first heap over the template's largest": {`{containers: [{name: app, env: [{name: _JAVA_OPTIONS, value: -Xmx1g}]}]}`, "", Replicas{},
			cgroup.Suggestion{JavaOptions: []string{"-Xms1536m"}}, `{}`},
		"a heap over the template's": {`{containers: [{name: app, env: [{name: _JAVA_OPTIONS, value: -Xms1g -Xmx1g}]}]}`, "", Replicas{},
			cgroup.Suggestion{JavaOptions: []string{"-Xmx1536m"}}, `{containers: [{name: app, env: [{name: _JAVA_OPTIONS, value: -Xms1g -Xmx1536m}]}]}`},
		"options that envFrom or the image may set": {`{containers: [{name: app, envFrom: [{secretRef: {name: tracing}}]}]}`, "", Replicas{},
			cgroup.Suggestion{JavaOptions: []string{"-XX:ParallelGCThreads=1"}}, `{}`},
		"a heap that the image may size": {java, "", Replicas{}, cgroup.Suggestion{JavaOptions: []string{"-Xmx1536m"}, HeapUnseen: true}, `{}`},
		"a first heap beside an exec probe": {
			`{containers: [{name: app, env: [{name: _JAVA_OPTIONS}], livenessProbe: {exec: {command: [jcmd]}}}]}`, "", Replicas{},
			cgroup.Suggestion{JavaOptions: []string{"-Xms1536m"}}, `{}`},
		"a heap over the request": {
			`{containers: [{name: app, env: [{name: _JAVA_OPTIONS}], resources: {limits: {memory: 4Gi}, requests: {memory: 2Gi}}}]}`, "", Replicas{},
			cgroup.Suggestion{JavaOptions: []string{"-Xmx2112m"}, MemoryRequestBytes: 2816 << 20},
			`{containers: [{name: app, env: [{name: _JAVA_OPTIONS, value: -Xmx2112m}], resources: {requests: {memory: 2816Mi}}}]}`},
		"a heap over the node": {
			`{containers: [{name: app, env: [{name: _JAVA_OPTIONS}], resources: {limits: {memory: 10Gi}, requests: {memory: 10Gi}}}]}`, corev1.PodQOSGuaranteed, Replicas{},
			cgroup.Suggestion{JavaOptions: []string{"-Xmx13824m", "-XX:ParallelGCThreads=2"}, MemoryLimitBytes: 18 << 30, MemoryOverNode: true},
			`{containers: [{name: app, env: [{name: _JAVA_OPTIONS, value: "-XX:ParallelGCThreads=2"}]}]}`},
		"a .NET heap that the template does not cap": {plain, "", Replicas{}, cgroup.Suggestion{Env: []string{"DOTNET_GCHeapHardLimit=60000000"}}, `{}`},
		"a .NET heap under the template's": {`{containers: [{name: app, env: [{name: DOTNET_GCHeapHardLimit, value: "0x100000000"}]}]}`, "", Replicas{},
			cgroup.Suggestion{Env: []string{"DOTNET_GCHeapHardLimit=60000000"}}, `{}`},
		"a .NET heap over the template's": {`{containers: [{name: app, env: [{name: DOTNET_GCHeapHardLimit, value: "0x40000000"}]}]}`, "", Replicas{},
			cgroup.Suggestion{Env: []string{"DOTNET_GCHeapHardLimit=60000000"}}, `{containers: [{name: app, env: [{name: DOTNET_GCHeapHardLimit, value: "60000000"}]}]}`},
		"settings that no agent suggests": {java, "", Replicas{},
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

func TestATenantsPodWithTheAgentsLabelsIsNotAsked(t *testing.T) {
	labelled := func(namespace string) string {
		return fmt.Sprintf(`{"metadata":{"namespace":%q,"name":"agent"},"spec":{"nodeName":"n"}}`, namespace)
	}
	cluster := clusterOf(t, []string{labelled("a-tenant"), labelled("system")}, map[string]string{
		"nodes": `{"kind":"NodeList","apiVersion":"v1","items":[{"metadata":{"annotations":` +
			`{"nodesteward.dev/agent":"{\"version\":1,\"namespace\":\"system\"}"}}}]}`,
	})
	if agents, err := cluster.agents(t.Context()); err != nil || agents["n"].namespace != "system" {
		t.Errorf("got %+v, %v", agents, err)
	}
}
