// Package kubefake gives client-go's fake clientset the methods of kube.Client, for unit tests.
package kubefake

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// Client keeps its objects in memory.
type Client struct{ *fake.Clientset }

// New returns a client that starts with these objects.
func New(objects ...runtime.Object) Client { return Client{fake.NewSimpleClientset(objects...)} }

func (c Client) Nodes() kube.Nodes {
	return c.CoreV1().Nodes()
}

func (c Client) Pods(namespace string) kube.Pods {
	return c.CoreV1().Pods(namespace)
}

func (c Client) Namespaces() kube.Namespaces {
	return c.CoreV1().Namespaces()
}

func (c Client) Secrets(namespace string) kube.Secrets {
	return c.CoreV1().Secrets(namespace)
}

func (c Client) Leases(namespace string) kube.Leases {
	return c.CoordinationV1().Leases(namespace)
}

func (c Client) DaemonSets(namespace string) kube.DaemonSets {
	return c.AppsV1().DaemonSets(namespace)
}

func (c Client) Events(namespace string) kube.Events {
	return c.CoreV1().Events(namespace)
}

func (c Client) ReplicaSets(namespace string) kube.ReplicaSets {
	return c.AppsV1().ReplicaSets(namespace)
}

func (c Client) Deployments(namespace string) kube.Deployments {
	return c.AppsV1().Deployments(namespace)
}

func (c Client) MutatingWebhookConfigurations() kube.MutatingWebhookConfigurations {
	return c.AdmissionregistrationV1().MutatingWebhookConfigurations()
}

func (c Client) ValidatingWebhookConfigurations() kube.ValidatingWebhookConfigurations {
	return c.AdmissionregistrationV1().ValidatingWebhookConfigurations()
}

func (c Client) StatefulSets(namespace string) kube.StatefulSets {
	return c.AppsV1().StatefulSets(namespace)
}

func (c Client) PodDisruptionBudgets(namespace string) kube.PodDisruptionBudgets {
	return c.PolicyV1().PodDisruptionBudgets(namespace)
}

func (c Client) PersistentVolumeClaims(namespace string) kube.PersistentVolumeClaims {
	return c.CoreV1().PersistentVolumeClaims(namespace)
}

func (c Client) PersistentVolumes() kube.PersistentVolumes {
	return c.CoreV1().PersistentVolumes()
}
