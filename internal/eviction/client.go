package eviction

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
)

// Client makes the API calls of a drain, for the pods of one node.
type Client struct {
	API  *kube.Client
	Node string
}

// Pods lists the node's pods.
func (c Client) Pods(ctx context.Context) ([]*corev1.Pod, error) {
	pods, err := kube.Collect(ctx, c.API.Pods(metav1.NamespaceAll).List, node.PodsOn(c.Node),
		func(pod *corev1.Pod) *corev1.Pod { return pod })
	if err != nil {
		return nil, fmt.Errorf("list the pods of Node %s: %w", c.Node, err)
	}
	return pods, nil
}

// LocalServices reads one namespace's Services.
func (c Client) LocalServices(ctx context.Context, namespace string) (LocalServices, error) {
	list, err := c.API.Services(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list Services in %s: %w", namespace, err)
	}
	var local LocalServices
	for _, service := range list.Items {
		if service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal && len(service.Spec.Selector) > 0 {
			local = append(local, labels.SelectorFromValidatedSet(service.Spec.Selector))
		}
	}
	return local, nil
}

// Evict asks for a pod's eviction, once. Explain reads its errors.
func (c Client) Evict(ctx context.Context, pod *corev1.Pod, grace time.Duration) error {
	return c.evict(ctx, pod, deleteOptions(pod, grace))
}

// EvictUnchanged is Evict, but fails with a conflict if the pod has changed since it was read.
func (c Client) EvictUnchanged(ctx context.Context, pod *corev1.Pod, grace time.Duration) error {
	options := deleteOptions(pod, grace)
	options.Preconditions.ResourceVersion = &pod.ResourceVersion
	return c.evict(ctx, pod, options)
}

// TryEvict is Evict as a dry run. It passes the same admission webhooks, so it takes as long.
func (c Client) TryEvict(ctx context.Context, pod *corev1.Pod) error {
	return c.evict(ctx, pod, dryRunOptions(pod))
}

func (c Client) evict(ctx context.Context, pod *corev1.Pod, options metav1.DeleteOptions) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &options,
	}
	request := c.API.Core().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction")
	// Admission webhooks learn of a dry run from the URL, not from the body.
	for _, stage := range options.DryRun {
		request.Param("dryRun", stage)
	}
	// Left alone, client-go follows Retry-After ten times, which can take 100 s.
	return request.Body(eviction).MaxRetries(0).Do(ctx).Error()
}

// Delete removes a pod whatever its budget says.
func (c Client) Delete(ctx context.Context, pod *corev1.Pod, grace time.Duration) error {
	return c.API.Pods(pod.Namespace).Delete(ctx, pod.Name, deleteOptions(pod, grace))
}

// TryDelete is Delete as a dry run.
func (c Client) TryDelete(ctx context.Context, pod *corev1.Pod) error {
	return c.API.Pods(pod.Namespace).Delete(ctx, pod.Name, dryRunOptions(pod))
}

func dryRunOptions(pod *corev1.Pod) metav1.DeleteOptions {
	options := deleteOptions(pod, 0)
	options.DryRun = []string{metav1.DryRunAll}
	return options
}

// deleteOptions pins the UID, because a StatefulSet's next pod has the same name on another node.
// A grace of 0 leaves the pod's own: sent as such, it would remove the pod before its containers.
func deleteOptions(pod *corev1.Pod, grace time.Duration) metav1.DeleteOptions {
	options := *metav1.NewPreconditionDeleteOptions(string(pod.UID))
	if seconds := int64(grace / time.Second); seconds > 0 {
		options.GracePeriodSeconds = &seconds
	}
	return options
}

// MarkDisrupted sets the condition that an eviction would, so that a Job does not count the pod as its own failure.
func (c Client) MarkDisrupted(ctx context.Context, pod *corev1.Pod) error {
	var patch struct {
		Metadata struct {
			UID types.UID `json:"uid"`
		} `json:"metadata"`
		Status corev1.PodStatus `json:"status"`
	}
	patch.Metadata.UID = pod.UID
	patch.Status.Conditions = []corev1.PodCondition{{
		Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now(),
		Reason: "DeletionByNodesteward", Message: "The node's deadline left no more time to wait for an eviction",
	}}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = c.API.Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{}, "status")
	return err
}
