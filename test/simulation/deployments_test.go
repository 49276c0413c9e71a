package simulation

import (
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/surge"
)

const never = 1000 * time.Hour

// deployment is a Deployment with one ReplicaSet. Its pods on this node are among the world's, and the others are remote.
type deployment struct {
	name     string
	replicas int
	recreate bool
	// quota allows no pod beyond the replicas.
	quota, overQuota bool
	startsIn         time.Duration
	remote           []*corev1.Pod
	// changed is when its replicas or pods last changed for the worse.
	changed time.Time
}

func (d *deployment) owner() metav1.OwnerReference {
	return controller("apps/v1", "ReplicaSet", d.name+"-1")
}

// controller refers to an object whose UID is its name.
func controller(version, kind, name string) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: version, Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}
}

func named(name string, owners ...metav1.OwnerReference) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name), OwnerReferences: owners}
}

func appLabel(app string) map[string]string { return map[string]string{"app": app} }

func appSelector(app string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: appLabel(app)}
}

func setReady(p *corev1.Pod) {
	p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
}

func isReady(p *corev1.Pod) bool { return len(p.Status.Conditions) > 0 && p.DeletionTimestamp == nil }

func (w *world) addDeployment() {
	d := &deployment{
		name: fmt.Sprint("deployment-", w.Uint32()), replicas: pick(w, 1, 1, 2, 3), recreate: w.chance(0.1), quota: w.chance(0.1),
		startsIn: pick(w, 5*time.Second, 15*time.Second, 15*time.Second, never),
	}
	w.deployments = append(w.deployments, d)
	t := w.randomPod()
	t.kind, t.volume, t.comesBack, t.stuck, t.deployment = pick(w, ordinary, ordinary, critical), false, false, false, d
	for i := range d.replicas {
		if i == 0 || w.chance(0.5) {
			w.addPod(t)
		} else {
			w.addRemote(d, pick(w, 0, 0, 0, never))
		}
	}
	if w.chance(0.3) {
		w.after(w.upTo(150*time.Second), func() { w.disturb(d) })
	}
}

// disturb is an autoscaler, or the agent of another node.
func (w *world) disturb(d *deployment) {
	d.changed = time.Now()
	switch what := pick(w, "scale", "scale", "neighbour"); {
	case what == "scale":
		d.replicas = pick(w, 0, d.replicas+1, max(d.replicas-1, 1))
	case len(d.remote) > 0:
		d.remote[0] = d.remote[0].DeepCopy()
		d.remote[0].Annotations = map[string]string{surge.MarkAnnotation: "{}"}
		d.remote[0].OwnerReferences = []metav1.OwnerReference{controller("apps/v1", "Deployment", d.name)}
		leaving := d.remote[0].UID
		w.after(30*time.Second, func() {
			d.remote, d.changed = slices.DeleteFunc(d.remote, func(p *corev1.Pod) bool { return p.UID == leaving }), time.Now()
			w.syncSoon(d)
		})
	}
	w.say("%s now has %d replicas", d.name, d.replicas)
	w.syncSoon(d)
	w.after(3*time.Second, func() { w.checkNoEscape(d) })
}

func (w *world) addRemote(d *deployment, startsIn time.Duration) {
	name := fmt.Sprint(d.name, "-", w.Uint32())
	p := &corev1.Pod{ObjectMeta: named(name, d.owner()), Spec: corev1.PodSpec{NodeName: "elsewhere"}}
	p.Labels, p.CreationTimestamp = appLabel(d.name), metav1.Now()
	if d.remote = append(d.remote, p); startsIn == 0 {
		setReady(p)
		return
	}
	w.say("remote pod %s is created", name)
	w.after(startsIn, func() {
		if i := slices.IndexFunc(d.remote, func(other *corev1.Pod) bool { return other.UID == p.UID }); i >= 0 {
			w.say("remote pod %s is ready", name)
			d.remote[i] = d.remote[i].DeepCopy()
			setReady(d.remote[i])
			w.mirror()
			w.after(3*time.Second, func() { w.checkReplacedPodsGo(d) })
		}
	})
}

func (w *world) podsOf(d *deployment) []*corev1.Pod {
	pods := slices.Clone(d.remote)
	for _, p := range w.pods {
		if p.deployment == d {
			pods = append(pods, p.Pod)
		}
	}
	return pods
}

func (w *world) syncSoon(d *deployment) {
	if d != nil {
		w.mirror()
		w.after(100*time.Millisecond, func() { w.syncReplicaSet(d) })
	}
}

// syncReplicaSet counts only the pods that it controls, and of too many deletes an unready one first.
func (w *world) syncReplicaSet(d *deployment) {
	defer w.mirror()
	owned := slices.DeleteFunc(w.podsOf(d), func(p *corev1.Pod) bool {
		return p.DeletionTimestamp != nil || p.OwnerReferences[0].Kind != "ReplicaSet"
	})
	d.overQuota = false
	for range d.replicas - len(owned) {
		if d.overQuota = d.quota && len(w.podsOf(d)) >= d.replicas; !d.overQuota {
			w.addRemote(d, d.startsIn)
		}
	}
	for len(owned) > d.replicas {
		i := max(slices.IndexFunc(owned, func(p *corev1.Pod) bool { return !isReady(p) }), 0)
		w.say("the ReplicaSet deletes %s", owned[i].Name)
		if local := w.find(owned[i].UID); local != nil {
			w.terminate(local, local.grace)
		}
		d.remote, d.changed = slices.DeleteFunc(d.remote, func(p *corev1.Pod) bool { return p == owned[i] }), time.Now()
		owned = slices.Delete(owned, i, i+1)
	}
}

func (d *deployment) object() *appsv1.Deployment {
	object := &appsv1.Deployment{ObjectMeta: named(d.name)}
	object.Spec.Replicas, object.Spec.Selector = new(int32(d.replicas)), appSelector(d.name)
	if d.recreate {
		object.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	}
	if d.overQuota {
		object.Status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue,
			Message: "exceeded quota"}}
	}
	return object
}

// mirror brings the database in line with the world's pods and Deployments.
func (w *world) mirror() {
	pods := w.listPods()
	for _, d := range w.deployments {
		pods = append(pods, d.remote...)
		stored, object := w.db.deployments.items[d.name], d.object()
		if stored == nil {
			set := &appsv1.ReplicaSet{ObjectMeta: named(d.owner().Name, controller("apps/v1", "Deployment", d.name))}
			set.Spec.Replicas, set.Status.Replicas = object.Spec.Replicas, *object.Spec.Replicas
			w.db.replicaSets.put(set)
		}
		if stored == nil || *stored.Spec.Replicas != *object.Spec.Replicas ||
			len(stored.Status.Conditions) != len(object.Status.Conditions) {
			w.db.deployments.put(object)
		}
	}
	for name := range w.mirrored {
		if !slices.ContainsFunc(pods, func(p *corev1.Pod) bool { return p.Name == name }) {
			delete(w.mirrored, name)
			w.db.pods.remove(name)
		}
	}
	for _, p := range pods {
		if w.mirrored[p.Name] != p {
			w.mirrored[p.Name] = p
			w.db.pods.put(p.DeepCopy())
		}
	}
}

// admitPatch carries the agent's patch of a pod from the database to the world.
func (w *world) admitPatch(_, after *corev1.Pod) error {
	p := w.find(after.UID)
	if w.require(p != nil && p.deployment != nil, "rule 1: %s is not the agent's to patch", after.Name); w.broken != "" {
		return nil
	}
	w.say("pod %s is patched: mark %s, owner %s", p.Name, after.Annotations[surge.MarkAnnotation], after.OwnerReferences[0].Name)
	if surge.IsDetached(after) && !surge.IsMarked(p.Pod) {
		w.checkSurgeMayStart(p)
	} else if !surge.IsMarked(after) {
		w.reach("surge undone")
	}
	p.Pod = p.DeepCopy()
	p.Annotations, p.OwnerReferences = maps.Clone(after.Annotations), slices.Clone(after.OwnerReferences)
	w.publish()
	w.syncSoon(p.deployment)
	return nil
}
