package kube

import (
	"context"

	admitv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
)

// Resource is the calls on one kind of object T, whose list is L.
// client-go's generated clients and their fakes have them too.
type Resource[T, L any] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (*T, error)
	List(context.Context, metav1.ListOptions) (*L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
	Create(context.Context, *T, metav1.CreateOptions) (*T, error)
	Update(context.Context, *T, metav1.UpdateOptions) (*T, error)
	Patch(ctx context.Context, name string, kind types.PatchType, patch []byte, _ metav1.PatchOptions, subresources ...string) (*T, error)
	Delete(ctx context.Context, name string, options metav1.DeleteOptions) error
}

// The resources. Client has a method of the same name for each.
type (
	Nodes                           = Resource[corev1.Node, corev1.NodeList]
	Pods                            = Resource[corev1.Pod, corev1.PodList]
	Events                          = Resource[corev1.Event, corev1.EventList]
	Namespaces                      = Resource[corev1.Namespace, corev1.NamespaceList]
	Services                        = Resource[corev1.Service, corev1.ServiceList]
	Secrets                         = Resource[corev1.Secret, corev1.SecretList]
	PersistentVolumes               = Resource[corev1.PersistentVolume, corev1.PersistentVolumeList]
	PersistentVolumeClaims          = Resource[corev1.PersistentVolumeClaim, corev1.PersistentVolumeClaimList]
	VolumeAttachments               = Resource[storagev1.VolumeAttachment, storagev1.VolumeAttachmentList]
	DaemonSets                      = Resource[appsv1.DaemonSet, appsv1.DaemonSetList]
	Deployments                     = Resource[appsv1.Deployment, appsv1.DeploymentList]
	ReplicaSets                     = Resource[appsv1.ReplicaSet, appsv1.ReplicaSetList]
	StatefulSets                    = Resource[appsv1.StatefulSet, appsv1.StatefulSetList]
	Jobs                            = Resource[batchv1.Job, batchv1.JobList]
	CronJobs                        = Resource[batchv1.CronJob, batchv1.CronJobList]
	ControllerRevisions             = Resource[appsv1.ControllerRevision, appsv1.ControllerRevisionList]
	ReplicationControllers          = Resource[corev1.ReplicationController, corev1.ReplicationControllerList]
	HorizontalPodAutoscalers        = Resource[autoscalingv2.HorizontalPodAutoscaler, autoscalingv2.HorizontalPodAutoscalerList]
	PodDisruptionBudgets            = Resource[policyv1.PodDisruptionBudget, policyv1.PodDisruptionBudgetList]
	MutatingWebhookConfigurations   = Resource[admitv1.MutatingWebhookConfiguration, admitv1.MutatingWebhookConfigurationList]
	ValidatingWebhookConfigurations = Resource[admitv1.ValidatingWebhookConfiguration, admitv1.ValidatingWebhookConfigurationList]
)

// Leases are the one resource that is also deleted in bulk.
type Leases interface {
	Resource[coordinationv1.Lease, coordinationv1.LeaseList]
	DeleteCollection(context.Context, metav1.DeleteOptions, metav1.ListOptions) error
}

type object[T any] interface {
	*T
	metav1.Object
	runtime.Object
}

type list[L any] interface {
	*L
	runtime.Object
}

func open[T, L any, PT object[T], PL list[L]](c *Client, group rest.Interface, resource, namespace string) *gentype.ClientWithList[PT, PL] {
	return gentype.NewClientWithList(resource, group, c.parameters, namespace, func() PT { return new(T) }, func() PL { return new(L) })
}

func (c *Client) Nodes() Nodes {
	return open[corev1.Node, corev1.NodeList](c, c.core, "nodes", "")
}

func (c *Client) Pods(namespace string) Pods {
	return open[corev1.Pod, corev1.PodList](c, c.core, "pods", namespace)
}

func (c *Client) Events(namespace string) Events {
	return open[corev1.Event, corev1.EventList](c, c.core, "events", namespace)
}

func (c *Client) Namespaces() Namespaces {
	return open[corev1.Namespace, corev1.NamespaceList](c, c.core, "namespaces", "")
}

func (c *Client) Services(namespace string) Services {
	return open[corev1.Service, corev1.ServiceList](c, c.core, "services", namespace)
}

func (c *Client) Secrets(namespace string) Secrets {
	return open[corev1.Secret, corev1.SecretList](c, c.core, "secrets", namespace)
}

func (c *Client) PersistentVolumes() PersistentVolumes {
	return open[corev1.PersistentVolume, corev1.PersistentVolumeList](c, c.core, "persistentvolumes", "")
}

func (c *Client) PersistentVolumeClaims(namespace string) PersistentVolumeClaims {
	return open[corev1.PersistentVolumeClaim, corev1.PersistentVolumeClaimList](c, c.core, "persistentvolumeclaims", namespace)
}

func (c *Client) VolumeAttachments() VolumeAttachments {
	return open[storagev1.VolumeAttachment, storagev1.VolumeAttachmentList](c, c.storage, "volumeattachments", "")
}

func (c *Client) Leases(namespace string) Leases {
	return open[coordinationv1.Lease, coordinationv1.LeaseList](c, c.coordination, "leases", namespace)
}

func (c *Client) DaemonSets(namespace string) DaemonSets {
	return open[appsv1.DaemonSet, appsv1.DaemonSetList](c, c.apps, "daemonsets", namespace)
}

func (c *Client) Deployments(namespace string) Deployments {
	return open[appsv1.Deployment, appsv1.DeploymentList](c, c.apps, "deployments", namespace)
}

func (c *Client) ReplicaSets(namespace string) ReplicaSets {
	return open[appsv1.ReplicaSet, appsv1.ReplicaSetList](c, c.apps, "replicasets", namespace)
}

func (c *Client) StatefulSets(namespace string) StatefulSets {
	return open[appsv1.StatefulSet, appsv1.StatefulSetList](c, c.apps, "statefulsets", namespace)
}

func (c *Client) Jobs(namespace string) Jobs {
	return open[batchv1.Job, batchv1.JobList](c, c.batch, "jobs", namespace)
}

func (c *Client) CronJobs(namespace string) CronJobs {
	return open[batchv1.CronJob, batchv1.CronJobList](c, c.batch, "cronjobs", namespace)
}

func (c *Client) ControllerRevisions(namespace string) ControllerRevisions {
	return open[appsv1.ControllerRevision, appsv1.ControllerRevisionList](c, c.apps, "controllerrevisions", namespace)
}

func (c *Client) ReplicationControllers(namespace string) ReplicationControllers {
	return open[corev1.ReplicationController, corev1.ReplicationControllerList](c, c.core, "replicationcontrollers", namespace)
}

func (c *Client) HorizontalPodAutoscalers(namespace string) HorizontalPodAutoscalers {
	return open[autoscalingv2.HorizontalPodAutoscaler, autoscalingv2.HorizontalPodAutoscalerList](
		c, c.autoscaling, "horizontalpodautoscalers", namespace)
}

func (c *Client) PodDisruptionBudgets(namespace string) PodDisruptionBudgets {
	return open[policyv1.PodDisruptionBudget, policyv1.PodDisruptionBudgetList](c, c.policy, "poddisruptionbudgets", namespace)
}

func (c *Client) MutatingWebhookConfigurations() MutatingWebhookConfigurations {
	return open[admitv1.MutatingWebhookConfiguration, admitv1.MutatingWebhookConfigurationList](
		c, c.registration, "mutatingwebhookconfigurations", "")
}

func (c *Client) ValidatingWebhookConfigurations() ValidatingWebhookConfigurations {
	return open[admitv1.ValidatingWebhookConfiguration, admitv1.ValidatingWebhookConfigurationList](
		c, c.registration, "validatingwebhookconfigurations", "")
}
