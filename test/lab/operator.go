package lab

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

const customDefinition = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[1]s.%[2]s}
spec:
  group: %[2]s
  scope: Namespaced
  names: {plural: %[1]s, kind: %[3]s}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

// CustomOwner creates a custom resource, which the agent has no right to read, and returns a controller reference to it.
func (c *Cluster) CustomOwner(ctx context.Context, namespace, kind, name string) (metav1.OwnerReference, error) {
	gvk := schema.GroupVersionKind{Group: "operators.example.com", Version: "v1", Kind: kind}
	resource, _ := meta.UnsafeGuessKindToResource(gvk)
	definition := fmt.Sprintf(customDefinition, resource.Resource, gvk.Group, kind)
	if err := c.Apply(ctx, strings.NewReader(definition), "CustomResourceDefinition"); err != nil {
		return metav1.OwnerReference{}, err
	}
	client, err := dynamic.NewForConfig(c.Config)
	if err != nil {
		return metav1.OwnerReference{}, err
	}
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(gvk)
	object.SetName(name)
	owner := metav1.OwnerReference{APIVersion: object.GetAPIVersion(), Kind: kind, Name: name, Controller: new(true)}
	err = Wait(ctx, Patience, "the kind "+kind+" to be served", func() error {
		created, err := client.Resource(resource).Namespace(namespace).Create(ctx, object, metav1.CreateOptions{})
		if err == nil {
			owner.UID = created.GetUID()
		}
		return err
	})
	return owner, err
}

// OwnedBy gives a Pod an owner.
func OwnedBy(owner metav1.OwnerReference) PodOption {
	return func(pod *corev1.PodTemplateSpec) { pod.OwnerReferences = []metav1.OwnerReference{owner} }
}

// RunOperator plays an operator whose custom resource, a Database, owns its pods directly. It keeps the pods
// NAME-0 and so on until the context ends, and makes each anew once it is gone. It waits until all run.
func (c *Cluster) RunOperator(ctx context.Context, namespace, name string, replicas int, options ...PodOption) error {
	owner, err := c.CustomOwner(ctx, namespace, "Database", name)
	if err != nil {
		return err
	}
	pods := c.Client.CoreV1().Pods(namespace)
	reconcile := func() error {
		list, err := pods.List(ctx, metav1.ListOptions{LabelSelector: AppLabel + "=" + name, ResourceVersion: "0"})
		if err != nil {
			return err
		}
		running := 0
		for i := range replicas {
			pod := Pod(name, append(slices.Clone(options), OwnedBy(owner))...)
			pod.Name = fmt.Sprint(name, "-", i)
			if at := slices.IndexFunc(list.Items, func(p corev1.Pod) bool { return p.Name == pod.Name }); at < 0 {
				if _, err := pods.Create(ctx, pod, metav1.CreateOptions{}); ignoreExists(err) != nil {
					return err
				}
			} else if list.Items[at].Status.Phase == corev1.PodRunning {
				running++
			}
		}
		return Want(running == replicas, "%d pods run", running)
	}
	if err := Wait(ctx, Patience, "the pods of "+name, reconcile); err != nil {
		return err
	}
	go func() {
		for sleep(ctx, 300*time.Millisecond) {
			_ = reconcile() // The next round makes up for one that fails.
		}
	}()
	return nil
}
