//go:build node

package node_test

import (
	"context"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
)

// holdFor is how long a pod is watched for an eviction that must not come.
const holdFor = 20 * time.Second

func surgedPodServesUntilItIsReplaced(t *testing.T, r *rig) {
	old := r.runWebDeployment(t)
	r.addPeer(t)
	load := lab.StartLoad(t.Context(), r.exposeWeb(t), 1)

	r.requestDrain(t, *built)
	r.awaitSurge(t, old)
	cancelled := time.Now()
	r.cancelDrain(t)
	r.awaitOnlyPod(t, old, old)
	r.awaitInService(t)
	t.Logf("%s after a cancel the pod was its ReplicaSet's again, and the replacement was gone", since(cancelled))

	asked := time.Now()
	finish := r.requestDrain(t, *built)
	replacement := r.awaitSurge(t, old)
	surged := since(asked)
	// Until then the pod would be kept anyway, because it takes a load balancer's traffic.
	r.awaitRecord(t, "the node to leave its load balancers", func(record *departure.Record) bool {
		return record.Progress.Steps[departure.StepBalancers].State == departure.Done
	})
	r.hold(t, old)
	load.Stop()
	served, failed := load.Replies()
	if len(served) == 0 || len(failed) > 0 {
		t.Errorf("the pod served %d requests, and these failed: %v", len(served), failed)
	}

	ready := time.Now()
	r.startReplacement(t, replacement)
	await(t, "the pod to get SIGTERM", func() error { return lab.Want(r.signals(t, old) > 0, "it has had none") })
	signalled := since(ready)
	finish()
	r.expectStoppedOnce(t, old)
	r.awaitOnlyPod(t, replacement, old)
	r.awaitNothingLeft(t)
	t.Logf("surged %s after the request; served %d requests with %d failed; SIGTERM %s after the replacement was let start, %s into the drain",
		surged, len(served), len(failed), signalled, ready.Sub(asked).Round(time.Second)+signalled)
}

// runWebDeployment runs one replica, and returns it. On the peer, a replica is not ready until startReplacement.
func (r *rig) runWebDeployment(t *testing.T) *corev1.Pod {
	t.Helper()
	deployments := r.client.AppsV1().Deployments("default")
	_, err := deployments.Create(t.Context(), lab.Deployment("web", 1, busybox, countingScript("exit", httpd), lab.ReadyAfter(24*time.Hour)), metav1.CreateOptions{})
	check(t, err)
	t.Cleanup(func() {
		ctx := context.Background()
		check(t, deployments.Delete(ctx, "web", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
		await(t, "the Deployment and its pods to go", func() error {
			_, err := deployments.Get(ctx, "web", metav1.GetOptions{})
			return lab.Want(apierrors.IsNotFound(err), "it is still there (%v)", err)
		})
	})
	var pods map[string]*corev1.Pod
	await(t, "the Deployment's pod", func() error {
		pods = r.webPods(t)
		return lab.Want(pods[nodeName] != nil, "the node has none")
	})
	return r.awaitPod(t, pods[nodeName].Name)
}

// webPods returns the Deployment's pods by their node. No node ever has reason to have two.
func (r *rig) webPods(t *testing.T) map[string]*corev1.Pod {
	t.Helper()
	list, err := r.client.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{LabelSelector: lab.AppLabel + "=web"})
	check(t, err)
	pods := map[string]*corev1.Pod{}
	for _, pod := range list.Items {
		if other := pods[pod.Spec.NodeName]; other != nil {
			t.Fatalf("node %q has both %s and %s", pod.Spec.NodeName, other.Name, pod.Name)
		}
		pods[pod.Spec.NodeName] = &pod
	}
	return pods
}

// awaitSurge waits until the pod is taken from its ReplicaSet, and returns its replacement on the peer.
func (r *rig) awaitSurge(t *testing.T, old *corev1.Pod) (replacement *corev1.Pod) {
	t.Helper()
	await(t, "the pod to surge", func() error {
		pods := r.webPods(t)
		current := pods[nodeName]
		if current == nil || current.DeletionTimestamp != nil {
			t.Fatalf("pod %s was evicted before it had a replacement", old.Name)
		}
		replacement = pods[peerName]
		return lab.Want(surge.IsDetached(current) && replacement != nil, "its owners are %v, and the peer has a pod: %t", current.OwnerReferences, replacement != nil)
	})
	return replacement
}

// hold fails the test if one of the pods has been stopped, or is within holdFor.
func (r *rig) hold(t *testing.T, pods ...*corev1.Pod) {
	t.Helper()
	time.Sleep(holdFor)
	r.expectUntouched(t, pods...)
}

// startReplacement has the peer's kubelet make the pod ready.
func (r *rig) startReplacement(t *testing.T, replacement *corev1.Pod) {
	t.Helper()
	pods := r.client.CoreV1().Pods("default")
	check(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		pod, err := pods.Get(t.Context(), replacement.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		maps.Copy(pod.Annotations, lab.Template("web", lab.ReadyAfter(0)).Annotations)
		_, err = pods.Update(t.Context(), pod, metav1.UpdateOptions{})
		return err
	}))
}

// awaitOnlyPod waits until the Deployment has just the wanted pod, unmarked, and owned as the first one was before any drain.
func (r *rig) awaitOnlyPod(t *testing.T, want, first *corev1.Pod) {
	t.Helper()
	await(t, want.Name+" to be the only pod, and its ReplicaSet's", func() error {
		pods := r.webPods(t)
		pod := pods[want.Spec.NodeName]
		if len(pods) != 1 || pod == nil || pod.UID != want.UID {
			return lab.Want(false, "there are %d pods", len(pods))
		}
		owner := metav1.GetControllerOf(pod)
		return lab.Want(len(pod.OwnerReferences) == 1 && owner != nil && owner.UID == metav1.GetControllerOf(first).UID &&
			!surge.IsMarked(pod) && pod.DeletionTimestamp == nil, "its metadata is %v", &pod.ObjectMeta)
	})
}

// awaitNothingLeft withdraws a finished drain, and waits until the node is in service and holds no slot.
func (r *rig) awaitNothingLeft(t *testing.T) {
	t.Helper()
	r.cancelDrain(t)
	r.awaitInService(t)
	await(t, "the slot to be free", func() error { return lab.Want(r.slots(t) == 0, "it is taken") })
}
