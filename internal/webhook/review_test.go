package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/prometheus/client_golang/prometheus/testutil"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/test/lab/kubefake"
)

type noCertificate struct{}

func (noCertificate) Sync(context.Context) error { return nil }
func (noCertificate) Current() *tls.Certificate  { return nil }

func newWebhook(mode lifespan.Mode, objects ...runtime.Object) (*Webhook, kubefake.Client) {
	api := kubefake.New(objects...)
	config := Config{Mode: mode, Policy: lifespan.DefaultPolicy(), AgentUser: "agent", SurgeTimeout: 10 * time.Minute}
	return New(config, api, noCertificate{}, slog.New(slog.DiscardHandler)), api
}

func breakAPI(api kubefake.Client) {
	api.PrependReactor("*", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, errors.New("etcd is down")
	})
}

func toJSON[T any](t *testing.T, value T) []byte {
	t.Helper()
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func creation(kind, namespace string, object []byte) *admissionv1.AdmissionRequest {
	return &admissionv1.AdmissionRequest{
		UID: "review-1", Kind: metav1.GroupVersionKind{Kind: kind}, Namespace: namespace,
		Operation: admissionv1.Create, Object: runtime.RawExtension{Raw: object},
	}
}

func post(w *Webhook, path string, body io.Reader) *httptest.ResponseRecorder {
	out := httptest.NewRecorder()
	w.reviewRoutes().ServeHTTP(out, httptest.NewRequestWithContext(context.Background(), http.MethodPost, path, body))
	return out
}

func submit(t *testing.T, w *Webhook, path string, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	t.Helper()
	asked := admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
		Request:  request,
	}
	out := post(w, path, bytes.NewReader(toJSON(t, asked)))
	var got admissionv1.AdmissionReview
	if err := json.Unmarshal(out.Body.Bytes(), &got); err != nil || got.TypeMeta != asked.TypeMeta || got.Response.UID != request.UID {
		t.Fatalf("answer %d %s: %v", out.Code, out.Body, err)
	}
	return got.Response
}

// applied applies a patch with the library that the API server uses.
func applied(t *testing.T, object []byte, response *admissionv1.AdmissionResponse) []byte {
	t.Helper()
	if response.Patch == nil {
		return object
	}
	operations, err := jsonpatch.DecodePatch(response.Patch)
	if err == nil {
		object, err = operations.Apply(object)
	}
	if err != nil {
		t.Fatalf("apply %s: %v", response.Patch, err)
	}
	return object
}

func TestBadRequestsAreRefusedAndCounted(t *testing.T) {
	w, _ := newWebhook(lifespan.Prefer)
	huge := strings.Repeat(" ", maxReviewSize+1)
	cases := []struct {
		body io.Reader
		code int
	}{
		{strings.NewReader("{"), http.StatusBadRequest},
		{strings.NewReader(`{"apiVersion":"admission.k8s.io/v1"}`), http.StatusBadRequest},
		{strings.NewReader(`{"apiVersion":"admission.k8s.io/v1beta1","request":{}}`), http.StatusBadRequest},
		{strings.NewReader(huge), http.StatusRequestEntityTooLarge},
		{io.MultiReader(strings.NewReader(huge)), http.StatusRequestEntityTooLarge}, // of no stated length
	}
	for i, tc := range cases {
		if out := post(w, "/mutate/pods", tc.body); out.Code != tc.code {
			t.Errorf("case %d: got %d %s, want %d", i, out.Code, out.Body, tc.code)
		}
	}
	if got := testutil.ToFloat64(w.metrics.requests.WithLabelValues(hookPods, resultError)); int(got) != len(cases) {
		t.Errorf("counted %v errors, want %d", got, len(cases))
	}
	if problems, err := testutil.GatherAndLint(w.metrics.registry); err != nil || len(problems) > 0 {
		t.Errorf("metrics: %v, %v", problems, err)
	}
}

func TestAnUnreadableObjectIsAllowed(t *testing.T) {
	w, _ := newWebhook(lifespan.Enforce)
	for _, path := range []string{"/mutate/pods", "/mutate/workloads"} {
		for _, kind := range []string{"Pod", "DaemonSet", "Secret"} {
			got := submit(t, w, path, creation(kind, "jobs", []byte(`{"spec":7}`)))
			if !got.Allowed || got.Patch != nil || len(got.Warnings) != 1 {
				t.Errorf("%s at %s: %+v", kind, path, got)
			}
		}
	}
}

func TestEvictions(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "jobs", Name: "db-0", UID: "new"}, Spec: corev1.PodSpec{NodeName: "a"}}
	for name, tc := range map[string]struct {
		user, node, pod, uid string
		apiDown, warned      bool
		denial               int32
	}{
		"own pod":               {user: "agent", node: "a", pod: "db-0", uid: "new"},
		"another node's pod":    {user: "agent", node: "b", pod: "db-0", uid: "new", denial: http.StatusForbidden},
		"a pod that has moved":  {user: "agent", node: "b", pod: "db-0", uid: "old", denial: http.StatusConflict},
		"a pod that is gone":    {user: "agent", node: "b", pod: "db-1"},
		"someone else":          {user: "admin", node: "b", pod: "db-0"},
		"a token without claim": {user: "agent", pod: "db-0", warned: true},
		"a failed lookup":       {user: "agent", node: "b", pod: "db-0", apiDown: true, warned: true},
	} {
		w, api := newWebhook(lifespan.Off, pod)
		if tc.apiDown {
			breakAPI(api)
		}
		request := creation("Eviction", "jobs", toJSON(t, policyv1.Eviction{DeleteOptions: metav1.NewPreconditionDeleteOptions(tc.uid)}))
		request.Name, request.UserInfo.Username = tc.pod, tc.user
		if tc.node != "" {
			request.UserInfo.Extra = map[string]authenticationv1.ExtraValue{nodeClaim: {tc.node}}
		}
		got := submit(t, w, "/validate/evictions", request)
		if got.Allowed != (tc.denial == 0) || (!got.Allowed && got.Result.Code != tc.denial) || (len(got.Warnings) > 0) != tc.warned {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
