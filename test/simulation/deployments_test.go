package simulation

import (
	"context"
	"encoding/json"
	"fmt"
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
	name               string
	replicas, revision int
	recreate           bool
	// quota allows no pod beyond the replicas.
	quota, overQuota bool
	startsIn         time.Duration
	remote           []*corev1.Pod
	// changed is when its replicas or pods last changed for the worse.
	changed time.Time
}

func (d *deployment) owner() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: d.name + "-1", UID: types.UID(d.name + "-1"), Controller: new(true)}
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

// disturb is an autoscaler, a rollout, or the agent of another node.
func (w *world) disturb(d *deployment) {
	d.changed = time.Now()
	switch what := pick(w, "scale", "scale", "template", "neighbour"); {
	case what == "scale":
		d.replicas = pick(w, 0, d.replicas+1, max(d.replicas-1, 1))
	case what == "template":
		d.revision++
	case len(d.remote) > 0:
		d.remote[0] = d.remote[0].DeepCopy()
		applyChange(d.remote[0], surge.Change{Mark: &surge.Mark{}, To: &metav1.OwnerReference{APIVersion: "apps/v1", Kind: "Deployment", UID: types.UID(d.name), Controller: new(true)}})
		leaving := d.remote[0].UID
		w.after(30*time.Second, func() {
			d.remote, d.changed = slices.DeleteFunc(d.remote, func(p *corev1.Pod) bool { return p.UID == leaving }), time.Now()
			w.syncSoon(d)
		})
	}
	w.say("%s now has %d replicas at revision %d", d.name, d.replicas, d.revision)
	w.syncSoon(d)
	w.after(3*time.Second, func() { w.checkNoEscape(d) })
}

func (w *world) addRemote(d *deployment, startsIn time.Duration) {
	name := fmt.Sprint(d.name, "-", w.Uint32())
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), OwnerReferences: []metav1.OwnerReference{d.owner()}, CreationTimestamp: metav1.Now()},
		Spec:       corev1.PodSpec{NodeName: "elsewhere"},
	}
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
			w.workloadsChanged.Fire()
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
		w.workloadsChanged.Fire()
		w.after(100*time.Millisecond, func() { w.syncReplicaSet(d) })
	}
}

// syncReplicaSet counts only the pods that it controls, and of too many deletes an unready one first.
func (w *world) syncReplicaSet(d *deployment) {
	defer w.workloadsChanged.Fire()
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
	object := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: d.name, UID: types.UID(d.name), Annotations: map[string]string{"deployment.kubernetes.io/revision": fmt.Sprint(d.revision)}},
		Spec:       appsv1.DeploymentSpec{Replicas: new(int32(d.replicas)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": d.name}}},
	}
	if d.recreate {
		object.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	}
	if d.overQuota {
		object.Status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue, Message: "exceeded quota"}}
	}
	return object
}

func applyChange(p *corev1.Pod, change surge.Change) {
	delete(p.Annotations, surge.MarkAnnotation)
	if change.Mark != nil {
		text, _ := json.Marshal(change.Mark)
		metav1.SetMetaDataAnnotation(&p.ObjectMeta, surge.MarkAnnotation, string(text))
	}
	if change.To != nil {
		p.OwnerReferences = []metav1.OwnerReference{*change.To}
	}
}

// workloadAPI has no StatefulSets, claims or budgets to read. Those are tested on the real controllers.
type workloadAPI struct {
	surge.API
	a *agent
}

func (w *world) deployment(name string) *deployment {
	return w.deployments[slices.IndexFunc(w.deployments, func(d *deployment) bool { return d.name == name || d.owner().Name == name })]
}

func read[T any](ctx context.Context, a *agent, get func(*world) T) (T, error) {
	return readFrom(ctx, a, apiServer, get)
}

func readFrom[T any](ctx context.Context, a *agent, from part, get func(*world) T) (value T, err error) {
	var got T
	if err = a.call(ctx, from, func() error { got = get(a.w); return nil }); err == nil {
		value = got
	}
	return value, err
}

func (api workloadAPI) ReplicaSet(ctx context.Context, _, name string) (*appsv1.ReplicaSet, error) {
	return read(ctx, api.a, func(w *world) *appsv1.ReplicaSet {
		d := w.deployment(name)
		owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "Deployment", Name: d.name, UID: types.UID(d.name), Controller: new(true)}
		return &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{UID: d.owner().UID, OwnerReferences: []metav1.OwnerReference{owner}}}
	})
}

func (api workloadAPI) Deployment(ctx context.Context, _, name string) (*appsv1.Deployment, error) {
	return read(ctx, api.a, func(w *world) *appsv1.Deployment { return w.deployment(name).object() })
}

func (api workloadAPI) SelectedPods(ctx context.Context, _ string, selector *metav1.LabelSelector) ([]*corev1.Pod, error) {
	return read(ctx, api.a, func(w *world) []*corev1.Pod { return w.podsOf(w.deployment(selector.MatchLabels["app"])) })
}

// follow shows nothing while the API server is away.
func follow[T any](ctx context.Context, a *agent, get func(*world) T, show func(T, error)) {
	for ctx.Err() == nil {
		changed := a.w.workloadsChanged.Next()
		var value T
		var fresh bool
		a.locked(func(w *world) { value, fresh = get(w), !w.apiAway() })
		if fresh {
			show(value, nil)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
}

func (api workloadAPI) WatchDeployment(ctx context.Context, _, name string, show func([]*appsv1.Deployment, error)) {
	follow(ctx, api.a, func(w *world) []*appsv1.Deployment { return []*appsv1.Deployment{w.deployment(name).object()} }, show)
}

func (api workloadAPI) WatchPods(ctx context.Context, _ string, selector *metav1.LabelSelector, show func([]*corev1.Pod, error)) {
	follow(ctx, api.a, func(w *world) []*corev1.Pod { return w.podsOf(w.deployment(selector.MatchLabels["app"])) }, show)
}

func (api workloadAPI) Patch(ctx context.Context, target *corev1.Pod, change surge.Change) (string, error) {
	w := api.a.w
	return "", podAPI{api.a}.onPod(ctx, "patch", target, func(p *pod) error {
		w.say("pod %s is patched: mark %+v, owner %+v", p.Name, change.Mark, change.To)
		if change.To != nil && change.To.Kind == "Deployment" && !surge.IsMarked(p.Pod) {
			w.checkSurgeMayStart(p)
		} else if change.Mark == nil {
			w.reach("surge undone")
		}
		p.Pod = p.DeepCopy()
		applyChange(p.Pod, change)
		w.publish()
		w.syncSoon(p.deployment)
		return nil
	})
}
