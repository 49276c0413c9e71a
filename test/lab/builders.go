package lab

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// AppLabel is on every pod that a builder makes. It holds the name that the builder was given.
const AppLabel = "app"

// PodOption changes a pod, or the template of a workload's pods.
type PodOption func(*corev1.PodTemplateSpec)

// OnNode binds pods to the node, past the scheduler. A controller's replacements land there too.
func OnNode(node *Node) PodOption {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.NodeName = node.Name }
}

// PreferNode lets the scheduler put pods on the node for as long as it takes them.
func PreferNode(node *Node) PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
				Weight: 100,
				Preference: corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{{
					Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{node.Name},
				}}},
			}},
		}}
		// The default spreading has the same weight as node affinity. A constraint of the pod's own replaces it.
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelOSStable, WhenUnsatisfiable: corev1.ScheduleAnyway,
		}}
	}
}

// Select keeps pods to the nodes with a label.
func Select(key, value string) PodOption {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.NodeSelector[key] = value }
}

// Grace sets the termination grace period. The default is 30 s.
func Grace(d time.Duration) PodOption {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.TerminationGracePeriodSeconds = new(int64(d.Seconds())) }
}

// ExitAfter sets how long the pod takes to exit after SIGTERM, if its grace allows. The default is no time.
func ExitAfter(d time.Duration) PodOption { return Annotation(exitAfterAnnotation, d.String()) }

// ReadyAfter sets how long the pod takes to start. The default is no time.
func ReadyAfter(d time.Duration) PodOption { return Annotation(readyAfterAnnotation, d.String()) }

// Label sets a label.
func Label(key, value string) PodOption {
	return func(pod *corev1.PodTemplateSpec) { pod.Labels[key] = value }
}

// Annotation sets an annotation.
func Annotation(key, value string) PodOption {
	return func(pod *corev1.PodTemplateSpec) { pod.Annotations[key] = value }
}

// HostPort makes the pod one that takes balancer traffic on its node.
func HostPort(port int32) PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: port, HostPort: port}}
	}
}

// Critical gives the pod the priority class system-cluster-critical.
func Critical() PodOption {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.PriorityClassName = "system-cluster-critical" }
}

// TolerateAll lets the pod onto a node whatever its taints, cordoned or not.
func TolerateAll() PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
}

// SafeToEvict lets a voluntary drain evict a pod that has no controller.
func SafeToEvict() PodOption {
	return Annotation("cluster-autoscaler.kubernetes.io/safe-to-evict", "true")
}

// RunsOnce gives the pod the restart policy Never.
func RunsOnce() PodOption {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever }
}

// OnePerNode keeps an app's pods apart by a hard anti-affinity. It goes after PreferNode.
func OnePerNode() PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
		pod.Spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: ownNode(pod)}
	}
}

// AllOnOneNode keeps an app's pods together by a hard affinity. It goes after PreferNode.
func AllOnOneNode() PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
		pod.Spec.Affinity.PodAffinity = &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: ownNode(pod)}
	}
}

func ownNode(pod *corev1.PodTemplateSpec) []corev1.PodAffinityTerm {
	return []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: selector(pod.Labels[AppLabel])}}
}

// Template builds the template of pods with one container, "app".
func Template(name string, options ...PodOption) corev1.PodTemplateSpec {
	template := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{AppLabel: name}, Annotations: map[string]string{}},
		Spec: corev1.PodSpec{
			Containers:                   []corev1.Container{{Name: "app", Image: "example.invalid/app"}},
			NodeSelector:                 map[string]string{},
			AutomountServiceAccountToken: new(false),
		},
	}
	for _, option := range options {
		option(&template)
	}
	return template
}

// Pod builds a pod that no controller owns.
func Pod(name string, options ...PodOption) *corev1.Pod {
	template := Template(name, options...)
	template.Name = name
	return &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
}

// Deployment builds a Deployment.
func Deployment(name string, replicas int32, options ...PodOption) *appsv1.Deployment {
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: selector(name), Template: Template(name, options...)},
	}
}

// ReplicaSet builds a ReplicaSet that has no owner.
func ReplicaSet(name string, replicas int32, options ...PodOption) *appsv1.ReplicaSet {
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{AppLabel: name}},
		Spec:       appsv1.ReplicaSetSpec{Replicas: &replicas, Selector: selector(name), Template: Template(name, options...)},
	}
}

// StatefulSet builds a StatefulSet that starts its members in parallel.
func StatefulSet(name string, replicas int32, options ...PodOption) *appsv1.StatefulSet {
	return &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.StatefulSetSpec{
			Replicas: &replicas, Selector: selector(name), Template: Template(name, options...), PodManagementPolicy: appsv1.ParallelPodManagement,
		},
	}
}

// Job builds a Job of one pod.
func Job(name string, options ...PodOption) *batchv1.Job {
	return &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: batchv1.JobSpec{Template: Template(name, append(options, RunsOnce())...)}}
}

// DaemonSet builds a DaemonSet.
func DaemonSet(name string, options ...PodOption) *appsv1.DaemonSet {
	return &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       appsv1.DaemonSetSpec{Selector: selector(name), Template: Template(name, options...)},
	}
}

// Budget builds a PodDisruptionBudget for the pods of a builder.
func Budget(app string, minAvailable int32) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: selector(app), MinAvailable: new(intstr.FromInt32(minAvailable))},
	}
}

func selector(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{AppLabel: app}}
}

// ContainerID is the ID that a simulated kubelet reports for a container.
func ContainerID(pod *corev1.Pod, container string) string {
	return fmt.Sprintf("containerd://%x", sha256.Sum256([]byte(string(pod.UID)+container)))
}

// RunPod creates the pod and waits until it runs.
func (c *Cluster) RunPod(ctx context.Context, namespace string, pod *corev1.Pod) (*corev1.Pod, error) {
	pods := c.Client.CoreV1().Pods(namespace)
	pod, err := pods.Create(ctx, pod, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	err = Wait(ctx, Patience, "pod "+pod.Name+" to run", func() error {
		current, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		pod = current
		return Want(pod.Status.Phase == corev1.PodRunning, "it is %s: %v", pod.Status.Phase, pod.Status.Conditions)
	})
	return pod, err
}

// RunDeployment creates the Deployment and waits until all its pods are ready.
func (c *Cluster) RunDeployment(ctx context.Context, namespace string, deployment *appsv1.Deployment) error {
	deployments := c.Client.AppsV1().Deployments(namespace)
	if _, err := deployments.Create(ctx, deployment, metav1.CreateOptions{}); err != nil {
		return err
	}
	return Wait(ctx, Patience, "deployment "+deployment.Name, func() error {
		current, err := deployments.Get(ctx, deployment.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return Want(current.Status.ReadyReplicas == *current.Spec.Replicas, "%d pods are ready", current.Status.ReadyReplicas)
	})
}

// RunStatefulSet creates the StatefulSet and waits until all its pods are available. Member i gets volume i.
func (c *Cluster) RunStatefulSet(ctx context.Context, namespace string, set *appsv1.StatefulSet, volumes ...*corev1.PersistentVolume) error {
	for i, volume := range volumes {
		set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{*claimFor("data", volume)}
		if err := c.BindVolume(ctx, namespace, fmt.Sprintf("data-%s-%d", set.Name, i), volume); err != nil {
			return err
		}
	}
	sets := c.Client.AppsV1().StatefulSets(namespace)
	if _, err := sets.Create(ctx, set, metav1.CreateOptions{}); err != nil {
		return err
	}
	return Wait(ctx, Patience, "stateful set "+set.Name, func() error {
		current, err := sets.Get(ctx, set.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return Want(current.Status.AvailableReplicas == *current.Spec.Replicas, "%d pods are available", current.Status.AvailableReplicas)
	})
}

// RunReplicaSet creates the ReplicaSet and waits until all its pods are ready.
func (c *Cluster) RunReplicaSet(ctx context.Context, namespace string, set *appsv1.ReplicaSet) error {
	sets := c.Client.AppsV1().ReplicaSets(namespace)
	if _, err := sets.Create(ctx, set, metav1.CreateOptions{}); err != nil {
		return err
	}
	return Wait(ctx, Patience, "replica set "+set.Name, func() error {
		current, err := sets.Get(ctx, set.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return Want(current.Status.ReadyReplicas == *current.Spec.Replicas, "%d pods are ready", current.Status.ReadyReplicas)
	})
}

// RunDaemonSet creates the DaemonSet and waits until it has pods, and all are ready.
func (c *Cluster) RunDaemonSet(ctx context.Context, namespace string, set *appsv1.DaemonSet) error {
	sets := c.Client.AppsV1().DaemonSets(namespace)
	if _, err := sets.Create(ctx, set, metav1.CreateOptions{}); err != nil {
		return err
	}
	return Wait(ctx, Patience, "daemon set "+set.Name, func() error {
		current, err := sets.Get(ctx, set.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		ready := current.Status.NumberReady
		return Want(ready > 0 && ready == current.Status.DesiredNumberScheduled, "%d pods are ready", ready)
	})
}

// ApplyBudget creates the budget and waits until its controller has counted the pods.
func (c *Cluster) ApplyBudget(ctx context.Context, namespace string, budget *policyv1.PodDisruptionBudget) error {
	budgets := c.Client.PolicyV1().PodDisruptionBudgets(namespace)
	if _, err := budgets.Create(ctx, budget, metav1.CreateOptions{}); err != nil {
		return err
	}
	return Wait(ctx, Patience, "budget "+budget.Name, func() error {
		current, err := budgets.Get(ctx, budget.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		status := current.Status
		return Want(status.ObservedGeneration > 0 && status.CurrentHealthy >= status.ExpectedPods, "its status is %+v", status)
	})
}
