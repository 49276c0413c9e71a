//go:build integration && storm

package integration

import (
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodesteward/nodesteward/test/lab"
)

const (
	stormPods = 300
	// stormSpotLabel is "true" on the nodes outside the roll that get a spot notice.
	stormSpotLabel = "lab.nodesteward.dev/spot"
)

// stormApp is a workload, with the pods that it must have at the end.
type stormApp struct {
	name     string
	replicas int
	surges   bool
}

// stormRunApps runs the workloads, and waits until they are ready. A node has room for 32 of their pods.
func stormRunApps(s *scene, spot []*lab.Node) (apps []stormApp) {
	s.t.Helper()
	onSpot := template(stormPreferSpot)
	strategy := func(strategy appsv1.DeploymentStrategy) func(*appsv1.Deployment) {
		return func(d *appsv1.Deployment) { onSpot(d); d.Spec.Strategy = strategy }
	}
	noExtraPod := &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromInt32(0)), MaxUnavailable: new(intstr.FromInt32(1))}
	for _, kind := range []struct {
		name                          string
		count, replicas, minAvailable int32
		change                        func(*appsv1.Deployment)
		cannotSurge, stateful         bool
	}{
		{name: "single", count: 40, replicas: 1},
		{name: "single-budget", count: 20, replicas: 1, minAvailable: 1},
		{name: "pair-budget", count: 5, replicas: 2, minAvailable: 2},
		{name: "three", count: 12, replicas: 3},
		{name: "three-budget", count: 15, replicas: 3, minAvailable: 2},
		{name: "ten", count: 4, replicas: 10},
		{name: "twenty-budget", count: 3, replicas: 20, minAvailable: 18},
		{name: "all-on-spot", count: 3, replicas: 4, change: onSpot},
		{name: "all-on-spot-budget", count: 2, replicas: 4, minAvailable: 3, change: onSpot},
		{name: "recreate", count: 4, replicas: 1, cannotSurge: true, change: strategy(appsv1.DeploymentStrategy{Type: appsv1.RecreateDeploymentStrategyType})},
		{name: "no-extra-budget", count: 2, replicas: 3, minAvailable: 2, cannotSurge: true, change: strategy(appsv1.DeploymentStrategy{RollingUpdate: noExtraPod})},
		{name: "stateful", count: 4, replicas: 3, cannotSurge: true, stateful: true},
		{name: "stateful-budget", count: 1, replicas: 3, minAvailable: 2, cannotSurge: true, stateful: true, change: onSpot},
	} {
		for i := range kind.count {
			name := fmt.Sprint(kind.name, "-", i)
			d := lab.Deployment(name, kind.replicas, stormPod(len(apps))...)
			if kind.change != nil {
				kind.change(d)
			}
			apps = append(apps, stormApp{name, int(kind.replicas), !kind.cannotSurge})
			if kind.stateful {
				_, err := s.Client.AppsV1().StatefulSets(s.namespace).Create(s.ctx, &appsv1.StatefulSet{
					ObjectMeta: d.ObjectMeta, Spec: appsv1.StatefulSetSpec{Replicas: d.Spec.Replicas, Selector: d.Spec.Selector, Template: d.Spec.Template},
				}, metav1.CreateOptions{})
				must(s.t, err)
			} else {
				_, err := s.Client.AppsV1().Deployments(s.namespace).Create(s.ctx, d, metav1.CreateOptions{})
				must(s.t, err)
			}
			if kind.minAvailable > 0 {
				_, err := s.Client.PolicyV1().PodDisruptionBudgets(s.namespace).Create(s.ctx, lab.Budget(name, kind.minAvailable), metav1.CreateOptions{})
				must(s.t, err)
			}
		}
	}
	// Nothing replaces a pod that has no controller.
	for i, node := range spot[:4] {
		_, err := s.Client.CoreV1().Pods(s.namespace).Create(s.ctx, lab.Pod(fmt.Sprint("bare-", i), append(stormPod(i), lab.OnNode(node))...), metav1.CreateOptions{})
		must(s.t, err)
	}
	s.eventually("the pods to be ready", func() error {
		list, err := s.Client.CoreV1().Pods(s.namespace).List(s.ctx, metav1.ListOptions{FieldSelector: "status.phase=Running", ResourceVersion: "0"})
		if err != nil {
			return err
		}
		return lab.Want(len(list.Items) == stormPods, "%d are", len(list.Items))
	})
	return apps
}

// stormPod makes pods that take 5, 10 or 15 s to be ready, and 1 to 4 s to exit.
func stormPod(i int) []lab.PodOption {
	return []lab.PodOption{
		lab.ReadyAfter(time.Duration(1+i%3) * 5 * time.Second), lab.ExitAfter(time.Duration(1+i%4) * time.Second),
		func(pod *corev1.PodTemplateSpec) {
			pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("500m")}
		},
	}
}

// stormPreferSpot spreads pods over nodes that leave together. Their replacements go there too, until those are cordoned.
func stormPreferSpot(pod *corev1.PodTemplateSpec) {
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
			Weight: 100,
			Preference: corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{
				Key: stormSpotLabel, Operator: corev1.NodeSelectorOpIn, Values: []string{"true"},
			}}},
		}},
	}}
}
