package webhook

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/otherdrain"
)

// drained is kubectl's eviction of a ready replica from a cordoned node with an agent, until a case changes it.
type drained struct {
	node    *corev1.Node
	pod     *corev1.Pod
	review  *admissionv1.AdmissionRequest
	options metav1.DeleteOptions
	apiDown bool
}

func (d *drained) markFor(hold time.Duration) {
	d.pod.Annotations[departure.SurgeAnnotation] = fmt.Sprintf(`{"version":1,"holdUntil":%q}`, time.Now().Add(hold).Format(time.RFC3339))
}

func TestHowLongAnotherToolsEvictionIsPutOff(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*drained)
		want   time.Duration
	}{
		"until the agent can have answered": {func(*drained) {}, otherdrain.AnswerTime},
		"a damaged stamp is replaced":       {func(d *drained) { d.pod.Annotations[departure.StampAnnotation] = "{" }, otherdrain.AnswerTime},
		"until the time in the mark":        {func(d *drained) { d.markFor(time.Minute) }, time.Minute},
		"even with no cordon":               {func(d *drained) { d.markFor(time.Minute); d.node.Spec.Unschedulable = false }, time.Minute},
		"a forged time":                     {func(d *drained) { d.markFor(time.Hour) }, 0},
		"a hold that has ended":             {func(d *drained) { d.markFor(0) }, 0},
		"an unready pod":                    {func(d *drained) { d.markFor(time.Minute); d.pod.Status.Conditions = nil }, 0},
		"a StatefulSet's pod":               {func(d *drained) { d.pod.OwnerReferences[0].Kind = "StatefulSet" }, 0},
		"a node that takes pods":            {func(d *drained) { d.node.Spec.Unschedulable = false }, 0},
		"an agent that is too old":          {func(d *drained) { d.node.Annotations[departure.ReportAnnotation] = `{"version":1}` }, 0},
		"a Node that is gone":               {func(d *drained) { d.node.Name = "b" }, 0},
		"a pod that is gone":                {func(d *drained) { d.options = *metav1.NewPreconditionDeleteOptions("old") }, 0},
		"a dry run":                         {func(d *drained) { d.review.DryRun = new(true) }, 0},
		"kubectl's dry run":                 {func(d *drained) { d.options.DryRun = []string{metav1.DryRunAll} }, 0},
		"the agent's own":                   {func(d *drained) { d.review.UserInfo.Username = "agent" }, 0},
		"a read that keeps failing":         {func(d *drained) { d.apiDown = true }, holdTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			d := &drained{
				node: &corev1.Node{
					ObjectMeta: metav1.ObjectMeta{Name: "a", Annotations: map[string]string{departure.ReportAnnotation: `{"version":1,"takesStamps":true}`}},
					Spec:       corev1.NodeSpec{Unschedulable: true},
				},
				pod: &corev1.Pod{
					ObjectMeta: metav1.ObjectMeta{
						Namespace: "shop", Name: "web", UID: "new", Annotations: map[string]string{},
						OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", Controller: new(true)}},
					},
					Spec:   corev1.PodSpec{NodeName: "a"},
					Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
				},
				review: creation("Eviction", "shop", nil),
			}
			d.review.Name, d.review.UserInfo.Username = "web", "admin"
			c.change(d)
			d.review.Object.Raw = toJSON(t, policyv1.Eviction{DeleteOptions: &d.options})
			w, api := newWebhook(lifespan.Off, d.node, d.pod)
			if d.apiDown {
				breakAPI(api)
			}

			start := time.Now()
			for got := submit(t, w, "/validate/other-drains", d.review); !got.Allowed; got = submit(t, w, "/validate/other-drains", d.review) {
				if got.Result.Code != http.StatusTooManyRequests || got.Result.Details != nil || time.Since(start) > time.Hour {
					t.Fatalf("%s: got %+v", name, got.Result)
				}
				time.Sleep(time.Second)
			}
			if held := time.Since(start); held != c.want {
				t.Errorf("%s: it was put off for %s, want %s", name, held, c.want)
			}
		})
	}
}
