package surge

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// distantAPI answers each read after 100 ms.
type distantAPI struct {
	API
	reads atomic.Int64
}

func (a *distantAPI) read() {
	a.reads.Add(1)
	time.Sleep(100 * time.Millisecond)
}

type distant[T, L any] struct {
	kube.Resource[T, L]
	api    *distantAPI
	object *T
}

func (d distant[T, L]) Get(context.Context, string, metav1.GetOptions) (*T, error) {
	d.api.read()
	return d.object, nil
}

func ownedBy(namespace, kind string) metav1.ObjectMeta {
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: kind, Name: "web", Controller: new(true)}
	return metav1.ObjectMeta{Namespace: namespace, OwnerReferences: []metav1.OwnerReference{owner}}
}

func (a *distantAPI) StatefulSets(string) kube.StatefulSets {
	return distant[appsv1.StatefulSet, appsv1.StatefulSetList]{}
}

func (a *distantAPI) ReplicaSets(namespace string) kube.ReplicaSets {
	return distant[appsv1.ReplicaSet, appsv1.ReplicaSetList]{api: a, object: &appsv1.ReplicaSet{ObjectMeta: ownedBy(namespace, "Deployment")}}
}

func (a *distantAPI) Deployments(namespace string) kube.Deployments {
	d := &appsv1.Deployment{}
	if namespace == "team-7" {
		d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	}
	return distant[appsv1.Deployment, appsv1.DeploymentList]{api: a, object: d}
}

func (a *distantAPI) LocalServices(context.Context, string) (eviction.LocalServices, error) {
	a.read()
	return nil, nil
}

func TestPreviewReadsEachObjectOnceAndSideBySide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pods []*corev1.Pod
		for i := range 110 {
			pod := &corev1.Pod{ObjectMeta: ownedBy(fmt.Sprint("team-", i%100), "ReplicaSet")}
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			pods = append(pods, pod)
		}
		api, start := &distantAPI{}, time.Now()
		rules := eviction.Rules{Plan: departure.Plan{Voluntary: true}, Promised: eviction.PromisesOn(&corev1.Node{})}
		rows := rules.Preview(t.Context(), api, pods, start, Preview(t.Context(), api, pods, rules.Plan, nil, start))
		if took, reads := time.Since(start), api.reads.Load(); len(rows) != 110 || took > 3*time.Second || reads != 300 {
			t.Errorf("%d rows took %s and %d reads", len(rows), took, reads)
		}
		for _, row := range rows {
			if row.Surges == (row.Pod == "team-7/") {
				t.Errorf("got %+v", row)
			}
		}
	})
}
