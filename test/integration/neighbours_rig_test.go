//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/wake"
	"github.com/nodesteward/nodesteward/test/lab"
)

// admit registers a fail-open webhook for the agents' calls on the scene's namespace or nodes. An empty refusal allows the call.
// The API server gives up on it after the timeout.
func (s *scene) admit(operation registrationv1.OperationType, resource string, timeout time.Duration, review func(context.Context, *admissionv1.AdmissionRequest) (refusal string)) {
	s.t.Helper()
	var active atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&body) != nil {
			return
		}
		active.Store(true)
		body.Response = &admissionv1.AdmissionResponse{UID: body.Request.UID, Allowed: true}
		if body.Request.Kind.Kind != "ConfigMap" {
			refusal := review(r.Context(), body.Request)
			body.Response.Allowed, body.Response.Result = refusal == "", &metav1.Status{Code: http.StatusTooManyRequests, Message: refusal}
		}
		_ = json.NewEncoder(w).Encode(body)
	}))
	s.t.Cleanup(server.Close)

	rule := func(operation registrationv1.OperationType, resource string) registrationv1.RuleWithOperations {
		return registrationv1.RuleWithOperations{
			Operations: []registrationv1.OperationType{operation},
			Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{resource}},
		}
	}
	webhooks := s.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	created, err := webhooks.Create(s.ctx, &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{GenerateName: s.namespace},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name: "neighbour.example.com", AdmissionReviewVersions: []string{"v1"},
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			// ConfigMaps show when the API server has taken the webhook up.
			Rules: []registrationv1.RuleWithOperations{rule(operation, resource), rule(registrationv1.Create, "configmaps")},
			MatchConditions: []registrationv1.MatchCondition{
				{Name: "scene", Expression: `(request.?namespace.orValue("") + request.?name.orValue("")).startsWith("` + s.namespace + `")`},
				{Name: "agent", Expression: `request.kind.kind == "ConfigMap" || request.userInfo.username.endsWith(":nodesteward")`},
			},
			FailurePolicy: new(registrationv1.Ignore), SideEffects: new(registrationv1.SideEffectClassNoneOnDryRun), TimeoutSeconds: new(int32(timeout.Seconds())),
		}},
	}, metav1.CreateOptions{})
	must(s.t, err)
	s.t.Cleanup(func() { _ = webhooks.Delete(context.WithoutCancel(s.ctx), created.Name, metav1.DeleteOptions{}) })
	s.eventually("the webhook to be called", func() error {
		probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "probe"}}
		_, err := s.Client.CoreV1().ConfigMaps(s.namespace).Create(s.ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return lab.Want(active.Load(), "it is not, and a request gives the error %v", err)
	})
}

// deadWebhook never answers, so each call takes the whole timeout and is then let through.
func (s *scene) deadWebhook(operation registrationv1.OperationType, resource string, timeout time.Duration) {
	s.t.Helper()
	s.admit(operation, resource, timeout, func(ctx context.Context, _ *admissionv1.AdmissionRequest) string {
		wake.Sleep(ctx, timeout+time.Second)
		return ""
	})
}

type interceptor = func(w http.ResponseWriter, r *http.Request, next http.Handler)

func passOn(w http.ResponseWriter, r *http.Request, next http.Handler) { next.ServeHTTP(w, r) }

// agentBehind starts an agent whose calls to the API server pass through intercept.
func (s *scene) agentBehind(node *lab.Node, intercept interceptor, flags ...string) (*lab.Agent, *lab.Proxy) {
	s.t.Helper()
	proxy, err := node.StartProxy(s.ctx, s.namespace, intercept)
	must(s.t, err)
	s.t.Cleanup(proxy.Close)
	return s.agent(node, append(flags, "--kubeconfig="+proxy.Kubeconfig)...), proxy
}

// annotate sets an annotation of the Node, or with an empty value removes it.
func (s *scene) annotate(node *lab.Node, key, value string) {
	s.t.Helper()
	must(s.t, node.Update(s.ctx, func(n *corev1.Node) {
		if metav1.SetMetaDataAnnotation(&n.ObjectMeta, key, value); value == "" {
			delete(n.Annotations, key)
		}
	}))
}

// request asks for a drain as the manual's example does, always with the same ID.
func (s *scene) request(node *lab.Node, within time.Duration) {
	s.t.Helper()
	text, err := departure.Encode(&departure.Request{ID: "any", Action: departure.Drain, Within: departure.Duration(within)})
	must(s.t, err)
	s.annotate(node, departure.RequestAnnotation, text)
}

// signalledBy fails unless the pod has had its SIGTERM by that time.
func (s *scene) signalledBy(node *lab.Node, app string, latest time.Time) {
	s.t.Helper()
	if late := s.waitSignalled(node, app).Signalled.Sub(latest); late > 0 {
		s.t.Errorf("%s was signalled %s too late", app, late)
	}
}
