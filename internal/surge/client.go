package surge

import (
	"context"
	"encoding/json"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// API is the calls of a surge. Client has them.
type API interface {
	ReplicaSet(ctx context.Context, namespace, name string) (*appsv1.ReplicaSet, error)
	Deployment(ctx context.Context, namespace, name string) (*appsv1.Deployment, error)
	StatefulSet(ctx context.Context, namespace, name string) (*appsv1.StatefulSet, error)
	Claim(ctx context.Context, namespace, name string) (*corev1.PersistentVolumeClaim, error)
	Budgets(ctx context.Context, namespace string) ([]policyv1.PodDisruptionBudget, error)
	SelectedPods(ctx context.Context, namespace string, selector *metav1.LabelSelector) ([]*corev1.Pod, error)
	// The watches call show with every new state, or with an error, until ctx ends. The state of a Deployment has none or one.
	WatchDeployment(ctx context.Context, namespace, name string, show func([]*appsv1.Deployment, error))
	WatchPods(ctx context.Context, namespace string, selector *metav1.LabelSelector, show func([]*corev1.Pod, error))
	// Patch returns the pod's new resource version.
	Patch(ctx context.Context, pod *corev1.Pod, change Change) (string, error)
}

// Client is the API of a real cluster.
type Client struct{ API *kube.Client }

func (c Client) ReplicaSet(ctx context.Context, namespace, name string) (*appsv1.ReplicaSet, error) {
	return c.API.ReplicaSets(namespace).Get(ctx, name, metav1.GetOptions{})
}

func (c Client) Deployment(ctx context.Context, namespace, name string) (*appsv1.Deployment, error) {
	return c.API.Deployments(namespace).Get(ctx, name, metav1.GetOptions{})
}

func (c Client) StatefulSet(ctx context.Context, namespace, name string) (*appsv1.StatefulSet, error) {
	return c.API.StatefulSets(namespace).Get(ctx, name, metav1.GetOptions{})
}

func (c Client) Claim(ctx context.Context, namespace, name string) (*corev1.PersistentVolumeClaim, error) {
	return c.API.PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
}

func (c Client) Budgets(ctx context.Context, namespace string) ([]policyv1.PodDisruptionBudget, error) {
	list, err := c.API.PodDisruptionBudgets(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

func (c Client) SelectedPods(ctx context.Context, namespace string, selector *metav1.LabelSelector) ([]*corev1.Pod, error) {
	return kube.Collect(ctx, c.API.Pods(namespace).List, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(selector)}, func(pod *corev1.Pod) *corev1.Pod {
		slimPod(pod)
		return new(*pod)
	})
}

func (c Client) WatchDeployment(ctx context.Context, namespace, name string, show func([]*appsv1.Deployment, error)) {
	slim := func(d *appsv1.Deployment) {
		d.ManagedFields, d.Annotations = nil, map[string]string{revisionAnnotation: d.Annotations[revisionAnnotation]}
		spec := &d.Spec.Template.Spec
		spec.Containers, spec.InitContainers, spec.Volumes = nil, nil, nil
	}
	kube.FollowOne(ctx, c.API.Deployments(namespace), name, slim, show)
}

func (c Client) WatchPods(ctx context.Context, namespace string, selector *metav1.LabelSelector, show func([]*corev1.Pod, error)) {
	kube.Follow(ctx, c.API.Pods(namespace), metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(selector)}, slimPod, show)
}

// slimPod keeps little, because a Deployment may have thousands of pods.
func slimPod(pod *corev1.Pod) {
	maps.DeleteFunc(pod.Annotations, func(key, _ string) bool { return key != MarkAnnotation })
	pod.ManagedFields, pod.Spec = nil, corev1.PodSpec{NodeName: pod.Spec.NodeName, Tolerations: pod.Spec.Tolerations}
	if eviction.IsReady(pod) {
		pod.Status = corev1.PodStatus{Phase: pod.Status.Phase, Conditions: []corev1.PodCondition{condition(pod, corev1.PodReady)}}
	}
}

// Patch can be sent twice. It names the pod's UID, so it fails on a later pod of the same name.
func (c Client) Patch(ctx context.Context, pod *corev1.Pod, change Change) (string, error) {
	type owner struct {
		*metav1.OwnerReference
		UID       types.UID `json:"uid"`
		Directive string    `json:"$patch,omitempty"`
	}
	var patch struct {
		Metadata struct {
			UID         types.UID          `json:"uid"`
			Annotations map[string]*string `json:"annotations"`
			Owners      []owner            `json:"ownerReferences,omitempty"`
		} `json:"metadata"`
	}
	patch.Metadata.UID, patch.Metadata.Annotations = pod.UID, map[string]*string{MarkAnnotation: nil}
	if change.Mark != nil {
		text, err := json.Marshal(change.Mark)
		if err != nil {
			return "", err
		}
		patch.Metadata.Annotations[MarkAnnotation] = new(string(text))
	}
	if change.To != nil {
		patch.Metadata.Owners = []owner{{UID: change.From, Directive: "delete"}, {OwnerReference: change.To, UID: change.To.UID}}
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return "", err
	}
	patched, err := c.API.Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{FieldManager: "nodesteward"})
	if err != nil {
		return "", err
	}
	return patched.ResourceVersion, nil
}
