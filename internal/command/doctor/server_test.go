package doctor

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// apiServer stands in for the API server's paged lists. It refuses anything else, but for the probe and Rollouts.
type apiServer struct {
	objects map[string][]runtime.Object
	// A list of the resource denied fails, from the item deniedFrom on.
	denied     string
	deniedFrom int
	requests   atomic.Int64
	// probeWarning comes with the answer to the dry run of an eviction. rollout is the one Rollout, as JSON.
	probeWarning, rollout string
}

func emptyLists() map[string]runtime.Object {
	return map[string]runtime.Object{
		"nodes": &corev1.NodeList{}, "pods": &corev1.PodList{}, "namespaces": &corev1.NamespaceList{},
		"services": &corev1.ServiceList{}, "persistentvolumes": &corev1.PersistentVolumeList{},
		"poddisruptionbudgets": &policyv1.PodDisruptionBudgetList{}, "deployments": &appsv1.DeploymentList{},
		"replicasets": &appsv1.ReplicaSetList{}, "statefulsets": &appsv1.StatefulSetList{}, "daemonsets": &appsv1.DaemonSetList{},
		"jobs":                            &batchv1.JobList{},
		"persistentvolumeclaims":          &corev1.PersistentVolumeClaimList{},
		"targetgroupbindings":             &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "elbv2.k8s.aws/v1beta1", "kind": "TargetGroupBindingList"}},
		"horizontalpodautoscalers":        &autoscalingv2.HorizontalPodAutoscalerList{},
		"mutatingwebhookconfigurations":   &admissionv1.MutatingWebhookConfigurationList{},
		"validatingwebhookconfigurations": &admissionv1.ValidatingWebhookConfigurationList{},
	}
}

func (s *apiServer) add(tb testing.TB, objects ...runtime.Object) {
	tb.Helper()
	if s.objects == nil {
		s.objects = map[string][]runtime.Object{}
	}
	for _, obj := range objects {
		kinds, _, err := scheme.Scheme.ObjectKinds(obj)
		if err != nil {
			tb.Fatal(err)
		}
		resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
		s.objects[resource.Resource] = append(s.objects[resource.Resource], obj)
	}
}

func (s *apiServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.requests.Add(1)
	// Discovery is open to every user. The CRD counts as installed if there is an object of it.
	if r.URL.Path == "/apis/elbv2.k8s.aws/v1beta1" {
		if len(s.objects["targetgroupbindings"]) == 0 {
			http.NotFound(w, r)
		}
		return
	}
	resource := path.Base(r.URL.Path)
	switch {
	case resource == "eviction" && s.denied != resource && r.FormValue("dryRun") == metav1.DryRunAll:
		w.Header().Set("Warning", fmt.Sprintf("299 - %q", s.probeWarning))
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprint(w, `{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"NotFound","code":404}`)
		return
	case strings.Contains(r.URL.Path, "/rollouts/") && s.rollout != "":
		fmt.Fprint(w, s.rollout)
		return
	}
	from, _ := strconv.Atoi(r.FormValue("continue"))
	limit, _ := strconv.Atoi(r.FormValue("limit"))
	if r.Method != http.MethodGet || limit == 0 || resource == s.denied && from >= s.deniedFrom {
		http.Error(w, "refused by the stand-in", http.StatusForbidden)
		return
	}
	list, all := emptyLists()[resource], s.objects[resource]
	to := min(from+limit, len(all))
	if err := meta.SetList(list, all[from:to]); err != nil {
		panic(err)
	}
	if to < len(all) {
		list.(metav1.ListInterface).SetContinue(strconv.Itoa(to))
	}
	if custom, ok := list.(*unstructured.UnstructuredList); ok {
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		_ = unstructured.UnstructuredJSONScheme.Encode(custom, w)
		return
	}
	kinds, _, _ := scheme.Scheme.ObjectKinds(list)
	list.GetObjectKind().SetGroupVersionKind(kinds[0])
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	_ = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Encode(list, w)
}

func (s *apiServer) clients(tb testing.TB) *kube.Client {
	tb.Helper()
	server := httptest.NewServer(s)
	tb.Cleanup(server.Close)
	clients, err := kube.New(&rest.Config{Host: server.URL, QPS: -1})
	if err != nil {
		tb.Fatal(err)
	}
	return clients
}
