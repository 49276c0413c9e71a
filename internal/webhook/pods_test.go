package webhook

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/nodesteward/nodesteward/internal/lifespan"
)

func podAsking(request string, tolerations ...corev1.Toleration) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "jobs", Name: "job", ResourceVersion: "1", Labels: map[string]string{lifespan.DefaultRequestLabel: request},
		},
		Spec: corev1.PodSpec{Tolerations: tolerations},
	}
}

func admit(t *testing.T, w *Webhook, pod *corev1.Pod) *admissionv1.AdmissionResponse {
	t.Helper()
	return submit(t, w, "/mutate/pods", creation("Pod", pod.Namespace, toJSON(t, pod)))
}

func tolerates(spec *corev1.PodSpec, days lifespan.Days, mode lifespan.Mode) bool {
	taint := corev1.Taint{Key: lifespan.DefaultTaintKey, Value: days.Value(), Effect: mode.Effect()}
	return slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool {
		return t.ToleratesTaint(klog.Background(), &taint, false)
	})
}

// randomPod is written as text, to tell a missing list from an empty one and from null. days is -1 without a request.
func randomPod(random *rand.Rand) (text []byte, days lifespan.Days) {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	var tolerations []string
	for range random.IntN(4) {
		tolerations = append(tolerations, pick(
			`{"key":"gpu","operator":"Exists"}`, `{"operator":"Exists"}`,
			`{"operator":"Exists","effect":"NoExecute","tolerationSeconds":5}`,
			fmt.Sprintf(`{"key":%q,"operator":"Equal","value":"%d"}`, lifespan.DefaultTaintKey, random.IntN(15)),
		))
	}
	const preferred = `"affinity":{"nodeAffinity":{"preferredDuringSchedulingIgnoredDuringExecution":%s}},`
	spec := pick(``, `"tolerations":null,`, `"tolerations":[`+strings.Join(tolerations, ",")+`],`) + pick(
		``, `"affinity":null,`, `"affinity":{},`, `"affinity":{"podAffinity":{}},`, `"affinity":{"nodeAffinity":{}},`,
		`"affinity":{"nodeAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":{"nodeSelectorTerms":[{}]}}},`,
		fmt.Sprintf(preferred, `[]`), fmt.Sprintf(preferred, `[{"weight":3,"preference":{}}]`),
	)
	label := ""
	days = lifespan.Days(random.IntN(9) - 1)
	if days >= 0 {
		label = fmt.Sprintf(`%q:"%d%s"`, lifespan.DefaultRequestLabel, days, pick("", "d"))
	}
	return fmt.Appendf(nil, `{"metadata":{"labels":{%s}},"spec":{%s"fieldOfTheFuture":1}}`, label, spec), days
}

// keeps reports whether after holds all of before, with every list's items in their places.
func keeps(before, after any) bool {
	switch before := before.(type) {
	case nil:
		return true
	case map[string]any:
		after, _ := after.(map[string]any)
		for key, value := range before {
			if !keeps(value, after[key]) {
				return false
			}
		}
		return after != nil
	case []any:
		after, _ := after.([]any)
		return len(after) >= len(before) && cmp.Equal(before, after[:len(before)], cmpopts.EquateEmpty())
	default:
		return before == after
	}
}

func fromJSON[T any](t *testing.T, text []byte) (value T) {
	t.Helper()
	if err := json.Unmarshal(text, &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestPatchesAppendOnceAndGrantWhatWasAsked(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, mode := range []lifespan.Mode{lifespan.Prefer, lifespan.Enforce, lifespan.Label} {
		w, _ := newWebhook(mode)
		for range 300 {
			before, days := randomPod(random)
			after := applied(t, before, submit(t, w, "/mutate/pods", creation("Pod", "jobs", before)))
			if !keeps(fromJSON[any](t, before), fromJSON[any](t, after)) {
				t.Fatalf("%s\nlost something in\n%s", before, after)
			}
			if again := submit(t, w, "/mutate/pods", creation("Pod", "jobs", after)); again.Patch != nil || !again.Allowed {
				t.Fatalf("%s\nis patched a second time: %s", after, again.Patch)
			}
			was, is := fromJSON[corev1.Pod](t, before), fromJSON[corev1.Pod](t, after)
			for left := range lifespan.Days(15) {
				for _, taintMode := range []lifespan.Mode{lifespan.Prefer, lifespan.Enforce} {
					if want := left >= days || tolerates(&was.Spec, left, taintMode); tolerates(&is.Spec, left, taintMode) != want {
						t.Fatalf("%s\ntolerates %d days under %s: want %t", after, left, taintMode, want)
					}
				}
			}
			affinity := fmt.Sprintf(`"operator":"Gt","values":["%d"]`, days-1)
			if want := mode == lifespan.Label && days > 0; strings.Contains(string(after), affinity) != want {
				t.Fatalf("%s\nhas the affinity under %s: want %t", after, mode, want)
			}
		}
	}
}

func TestRequestsAreRefusedOrWarnedAbout(t *testing.T) {
	w, _ := newWebhook(lifespan.Enforce)
	for _, request := range []string{"soon", "-1", "8"} {
		got := admit(t, w, podAsking(request))
		if got.Allowed || !strings.Contains(got.Result.Message, lifespan.DefaultRequestLabel+` is "`+request+`": want 0 to 7 days`) {
			t.Errorf("%s: %+v", request, got)
		}
	}
	if got := admit(t, w, podAsking("7")); len(got.Warnings) != 0 {
		t.Errorf("a plain request is warned about: %v", got.Warnings)
	}
	if got := admit(t, w, podAsking("7", corev1.Toleration{Operator: "Exists"})); !got.Allowed || len(got.Warnings) != 1 {
		t.Errorf("a blanket toleration gives %+v", got)
	}
}

func TestReportChecksRequestsAndAddsNoToleration(t *testing.T) {
	w, _ := newWebhook(lifespan.Report)
	if got := admit(t, w, podAsking("8")); got.Allowed {
		t.Errorf("too many days give %+v", got)
	}
	if got := admit(t, w, podAsking("7")); !got.Allowed || got.Patch != nil {
		t.Errorf("a request gives %+v", got)
	}
	w.config.Affinity = true
	got := string(admit(t, w, podAsking("7")).Patch)
	if !strings.Contains(got, lifespan.RemainingLabel) || strings.Contains(got, "tolerations") {
		t.Errorf("with the affinity, the patch is %s", got)
	}
}

func TestNamespaceSelector(t *testing.T) {
	w, api := newWebhook(lifespan.Enforce,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "jobs", Labels: map[string]string{"batch": "yes"}}},
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "web"}})
	w.config.Namespaces = labels.SelectorFromSet(labels.Set{"batch": "yes"})
	outsider, unlabelled := podAsking("7"), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "web"}}
	outsider.Namespace = "web"
	for _, pod := range []*corev1.Pod{podAsking("7"), unlabelled} {
		if got := admit(t, w, pod); !got.Allowed || got.Patch == nil {
			t.Errorf("in %s: %+v", pod.Namespace, got)
		}
	}
	if got := admit(t, w, outsider); got.Allowed || !strings.Contains(got.Result.Message, "batch=yes") {
		t.Errorf("an outsider gets %+v", got)
	}
	breakAPI(api)
	if got := admit(t, w, outsider); !got.Allowed || got.Patch == nil || len(got.Warnings) != 1 {
		t.Errorf("a failed lookup gives %+v", got)
	}
}

func TestExemptPodsAreLeftAlone(t *testing.T) {
	w, _ := newWebhook(lifespan.Enforce)
	own, daemon, static := podAsking("nonsense"), podAsking("7"), podAsking("7")
	own.Labels[lifespan.SkipLabel] = "true"
	daemon.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Name: "logs", Controller: new(true)}}
	static.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "x"}
	for _, pod := range []*corev1.Pod{own, daemon, static} {
		if got := admit(t, w, pod); !got.Allowed || got.Patch != nil {
			t.Errorf("%+v gets %+v", pod.ObjectMeta, got)
		}
	}
}

func TestAnUpdateIsCheckedOnlyIfItChangesTheRequest(t *testing.T) {
	w, _ := newWebhook(lifespan.Enforce)
	skipping := podAsking("9")
	skipping.Labels[lifespan.SkipLabel] = "true"
	for i, tc := range []struct {
		before, after *corev1.Pod
		allowed       bool
	}{
		{podAsking("9"), podAsking("9"), true},
		{podAsking("9"), &corev1.Pod{}, true},
		{podAsking("2"), podAsking("5"), true},
		{podAsking("2"), podAsking("9"), false},
		{&corev1.Pod{}, podAsking("9"), false},
		{skipping, podAsking("9"), false},
	} {
		request := creation("Pod", "jobs", toJSON(t, tc.after))
		request.Operation, request.OldObject.Raw = admissionv1.Update, toJSON(t, tc.before)
		if got := submit(t, w, "/mutate/pods", request); got.Allowed != tc.allowed || got.Patch != nil {
			t.Errorf("case %d: %+v", i, got)
		}
	}
}

func TestBackfillTakesOneWriteAndExplainsARefusal(t *testing.T) {
	for request, wantRefusal := range map[string]bool{"7": false, "30": true} {
		w, api := newWebhook(lifespan.Enforce, podAsking(request))
		for range 2 {
			if err := w.backfillPods(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		if calls := api.Actions(); len(calls) != 3 {
			t.Errorf("%s: want two lists and a patch, got %v", request, calls)
		}
		pod, err := api.CoreV1().Pods("jobs").Get(t.Context(), "job", metav1.GetOptions{})
		if err != nil {
			t.Fatal(err)
		}
		refused := strings.Contains(pod.Annotations[lifespan.RefusedAnnotation], "0 to 7 days")
		if refused != wantRefusal || !tolerates(&pod.Spec, 7, lifespan.Enforce) ||
			tolerates(&pod.Spec, 6, lifespan.Enforce) != wantRefusal {
			t.Errorf("%s: annotations %v, tolerations %v", request, pod.Annotations, pod.Spec.Tolerations)
		}
	}
}

func TestTemplates(t *testing.T) {
	const (
		plain    = `{"spec":{"template":{"spec":{}}}}`
		critical = `{"spec":{"template":{"spec":{"priorityClassName":"system-cluster-critical","tolerations":[{"key":"a"}]}}}}`
		tolerant = `{"spec":{"template":{"spec":{"tolerations":[{"operator":"Exists"}]}}}}`
		skipping = `{"metadata":{"labels":{"nodesteward.dev/skip-webhook":""}},"spec":{"template":{"spec":{}}}}`
	)
	for _, tc := range []struct {
		mode                    lifespan.Mode
		kind, namespace, object string
		patched                 bool
	}{
		{lifespan.Enforce, "DaemonSet", "logs", plain, true},
		{lifespan.Prefer, "DaemonSet", "logs", plain, false},
		{lifespan.Enforce, "DaemonSet", "logs", tolerant, false},
		{lifespan.Enforce, "DaemonSet", "logs", skipping, false},
		{lifespan.Enforce, "Deployment", "kube-system", critical, true},
		{lifespan.Enforce, "Deployment", "kube-system", plain, false},
		{lifespan.Enforce, "Deployment", "web", critical, false},
	} {
		w, _ := newWebhook(tc.mode)
		got := submit(t, w, "/mutate/workloads", creation(tc.kind, tc.namespace, []byte(tc.object)))
		after := applied(t, []byte(tc.object), got)
		template := fromJSON[templated](t, after).Spec.Template
		if (got.Patch != nil) != tc.patched || tc.patched && !tolerates(&template.Spec, 0, lifespan.Enforce) {
			t.Errorf("%+v became %s", tc, after)
		}
		if !keeps(fromJSON[any](t, []byte(tc.object)), fromJSON[any](t, after)) ||
			submit(t, w, "/mutate/workloads", creation(tc.kind, tc.namespace, after)).Patch != nil {
			t.Errorf("%+v: %s lost something, or is patched again", tc, after)
		}
	}
}
