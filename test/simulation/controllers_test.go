package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/workload"
)

// This file stands in for kube-controller-manager. Each function names the one in Kubernetes' pkg/controller that it follows.

func (c *cluster) syncController(a *app) {
	switch a.Kind {
	case workload.Deployment, rolloutKind:
		c.syncDeployment(a)
		for _, set := range a.sets {
			c.syncReplicaSet(a, set)
		}
	case workload.StatefulSet:
		c.syncStatefulSet(a)
	case workload.DaemonSet:
		c.syncDaemonSet(a)
	case operatorKind:
		c.syncOperator(a)
	}
}

func conditionOf(p *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range p.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}

func isActive(p *corev1.Pod) bool { return p.DeletionTimestamp == nil }

func showsReady(p *corev1.Pod) bool {
	return isActive(p) && conditionOf(p, corev1.PodReady).Status == corev1.ConditionTrue
}

// isAvailable is IsPodAvailable.
func (a *app) isAvailable(p *corev1.Pod) bool {
	return showsReady(p) && time.Since(conditionOf(p, corev1.PodReady).LastTransitionTime.Time) >= a.MinReady
}

// ownedBy leaves out a pod that has another controller, whatever its labels.
func (c *cluster) ownedBy(a *app, set *replicaSet) []*corev1.Pod {
	return slices.DeleteFunc(c.podsOf(a), func(p *corev1.Pod) bool { return !isActive(p) || metav1.GetControllerOf(p).Name != set.name })
}

// syncDeployment is rolloutRolling. It counts the pods of its ReplicaSets, and so never a detached one.
func (c *cluster) syncDeployment(a *app) {
	newest, old := a.sets[len(a.sets)-1], a.sets[:len(a.sets)-1]
	availableIn := func(set *replicaSet) int { return count(c.ownedBy(a, set), a.isAvailable) }
	var total, available int
	for _, set := range a.sets {
		total, available = total+set.replicas, available+availableIn(set)
	}
	if wanted := min(a.Replicas, newest.replicas+max(a.Replicas+a.MaxSurge-total, 0)); wanted != newest.replicas {
		newest.replicas = wanted
		c.store(a)
		return
	}
	least := a.Replicas - a.MaxUnavailable
	removable, spare := total-least-(newest.replicas-availableIn(newest)), available-least
	if removable <= 0 {
		return
	}
	for _, set := range old {
		unhealthy := min(max(set.replicas-availableIn(set), 0), removable)
		healthy := min(set.replicas-unhealthy, max(spare, 0))
		if set.replicas, removable, spare = set.replicas-unhealthy-healthy, removable-unhealthy, spare-healthy; unhealthy+healthy > 0 {
			c.store(a)
			a.reshaped = time.Now()
		}
	}
}

// syncReplicaSet is manageReplicas. A quota counts a pod until it is gone.
func (c *cluster) syncReplicaSet(a *app, set *replicaSet) {
	owned, overQuota := c.ownedBy(a, set), false
	for range set.replicas - len(owned) {
		if overQuota = a.Quota && len(c.podsOf(a)) >= a.Replicas; !overQuota {
			c.createPod(a, controller(workload.AppsVersion, workload.ReplicaSet, set.name), "", func(*corev1.Pod) {})
		}
	}
	if overQuota != a.overQuota || overQuota != set.overQuota || len(owned) != set.counted {
		a.overQuota, set.overQuota, set.counted = overQuota, overQuota, len(owned)
		c.store(a)
	}
	if len(owned) <= set.replicas {
		return
	}
	all := c.podsOf(a)
	slices.SortStableFunc(owned, func(p, q *corev1.Pod) int { return slices.Compare(deletionRank(p, all), deletionRank(q, all)) })
	for _, p := range owned[:len(owned)-set.replicas] {
		c.say("the ReplicaSet deletes %s", p.Name)
		c.deletePod(p)
	}
}

// deletionRank is ActivePodsWithRanks. The least goes first.
func deletionRank(p *corev1.Pod, related []*corev1.Pod) []int64 {
	rank := func(later bool) int64 { return map[bool]int64{true: 1}[later] }
	neighbours := count(related, func(other *corev1.Pod) bool { return isActive(other) && other.Spec.NodeName == p.Spec.NodeName })
	return []int64{
		rank(p.Spec.NodeName != ""), rank(p.Status.Phase == corev1.PodRunning), rank(showsReady(p)), -int64(neighbours),
		-conditionOf(p, corev1.PodReady).LastTransitionTime.Unix(), -p.CreationTimestamp.Unix(),
	}
}

// syncStatefulSet is processReplica and processCondemned. A member comes back only once its last pod is gone.
func (c *cluster) syncStatefulSet(a *app) {
	for i := range a.Replicas {
		name := fmt.Sprint(a.Name, "-", i)
		p := c.db.pods.items[name]
		if p == nil {
			c.createPod(a, a.reference(), name, func(p *corev1.Pod) { c.addClaim(a, p) })
		}
		if a.Ordered && (p == nil || !a.isAvailable(p)) {
			return
		}
	}
	if p := c.db.pods.items[fmt.Sprint(a.Name, "-", a.Replicas)]; p != nil && isActive(p) {
		c.deletePod(p)
	}
}

func (c *cluster) addClaim(a *app, p *corev1.Pod) {
	if a.Volume == "" {
		return
	}
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: p.Name}}
	p.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: source}}
	if c.db.claims.items[p.Name] == nil {
		spec := corev1.PersistentVolumeClaimSpec{AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}}
		c.db.claims.put(&corev1.PersistentVolumeClaim{ObjectMeta: named(p.Name), Spec: spec})
	}
}

// syncDaemonSet binds its pods itself, since they fit anywhere.
func (c *cluster) syncDaemonSet(a *app) {
	pods := c.podsOf(a)
	for _, m := range c.members() {
		if !slices.ContainsFunc(pods, func(p *corev1.Pod) bool { return p.Spec.NodeName == m.name }) {
			c.createPod(a, a.reference(), "", func(p *corev1.Pod) { p.Spec.NodeName = m.name })
		}
	}
}

// syncOperator makes a new pod only once the old one is gone, so that its number of pods says little.
func (c *cluster) syncOperator(a *app) {
	for range a.Replicas - len(c.podsOf(a)) {
		c.createPod(a, a.reference(), "", func(*corev1.Pod) {})
	}
}

// budgetStatus is the disruption controller's. It counts each ready pod that the budget selects, a detached one too.
func (c *cluster) budgetStatus(a *app) policyv1.PodDisruptionBudgetStatus {
	healthy, desired := int32(count(c.podsOf(a), showsReady)), int32(max(a.Replicas-a.Budget, 0))
	return policyv1.PodDisruptionBudgetStatus{CurrentHealthy: healthy, DesiredHealthy: desired, DisruptionsAllowed: max(healthy-desired, 0)}
}

func (c *cluster) syncBudget(a *app) {
	if a.Budget == 0 {
		return
	}
	stored, status := cmp.Or(c.db.budgets.items[a.Name], &policyv1.PodDisruptionBudget{}), c.budgetStatus(a)
	if stored.Name == "" || stored.Status.DisruptionsAllowed != status.DisruptionsAllowed {
		spec := policyv1.PodDisruptionBudgetSpec{Selector: appSelector(a.Name)}
		c.db.budgets.put(&policyv1.PodDisruptionBudget{ObjectMeta: named(a.Name), Spec: spec, Status: status})
	}
}
