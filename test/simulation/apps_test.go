package simulation

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodesteward/nodesteward/internal/workload"
)

// The kinds that the agent cannot read. An operator owns its pods, and a Rollout owns a ReplicaSet.
const (
	operatorKind = "Operator"
	rolloutKind  = "Rollout"
)

// probe is what a pod's readiness stands for, if not its own health.
type probe string

const (
	// wholeSet is ready only while every member is healthy.
	wholeSet probe = "whole set"
	// leaderOnly is ready only in the pod that holds the lock.
	leaderOnly probe = "leader only"
)

// spoiled says which pods never become healthy.
type spoiled string

const (
	newPods      spoiled = "new pods"
	onFreshNodes spoiled = "on new boots and nodes"
)

type volume string

const (
	zonal volume = "zonal"
	local volume = "local"
)

// app is a workload of a cluster.
type app struct {
	appSpec
	// sets are its ReplicaSets, the newest last.
	sets    []*replicaSet
	created int
	leader  *process
	// overQuota is set while its ReplicaSet cannot create a pod.
	overQuota bool
	record
}

type appSpec struct {
	Name, Kind string
	Replicas   int
	// MaxSurge and MaxUnavailable are a Deployment's. With both 0, its strategy is Recreate.
	MaxSurge, MaxUnavailable int
	// Budget is the maxUnavailable of its PodDisruptionBudget, or 0 if it has none.
	Budget                      int
	MinReady, StartsIn, StopsIn time.Duration
	// Apart is a hard anti-affinity between its pods. Zone, if set, is a node selector. Quota allows no pod beyond the replicas.
	Apart, Quota bool
	Zone         string
	// Volume and Ordered are a StatefulSet's.
	Volume  volume
	Ordered bool
	Probe   probe
	// Spoiled pods crash, unless they are Silent: then they run, and are never ready.
	Spoiled spoiled
	Silent  bool
	// On, if set, has the node of each of the first pods.
	On []int
}

type replicaSet struct {
	name     string
	replicas int
	// These are its status.
	counted   int
	overQuota bool
}

// process is what is true of a pod, whatever its status says.
type process struct {
	app *app
	// startsAt is when its container will run, and started since when it does. It is gone at goneAt.
	startsAt, started, goneAt time.Time
	// sick is set for a pod that is spoiled, or that something outside has broken.
	sick bool
	// short is how many pods its workload lacked when it was surged.
	short int
}

func (p *process) healthy() bool { return !p.started.IsZero() && !p.sick && p.goneAt.IsZero() }

func (c *cluster) addApp(spec appSpec) *app {
	if spec.StartsIn == 0 {
		spec.StartsIn = 10 * time.Second
	}
	a := &app{appSpec: spec}
	if a.Kind == workload.Deployment || a.Kind == rolloutKind {
		a.sets = []*replicaSet{{name: a.Name + "-a", replicas: a.Replicas}}
	}
	c.apps = append(c.apps, a)
	c.store(a)
	return a
}

func (a *app) reference() metav1.OwnerReference {
	if a.Kind == operatorKind || a.Kind == rolloutKind {
		return controller("example.com/v1", a.Kind, a.Name)
	}
	return controller(workload.AppsVersion, a.Kind, a.Name)
}

func (a *app) template() corev1.PodTemplateSpec {
	t := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: appLabel(a.Name)}}
	t.Spec.TerminationGracePeriodSeconds = new(int64(30))
	if a.Zone != "" {
		t.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: a.Zone}
	}
	if a.Apart {
		apart := []corev1.PodAffinityTerm{{LabelSelector: appSelector(a.Name), TopologyKey: corev1.LabelHostname}}
		t.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: apart}}
	}
	if a.Kind == workload.DaemonSet {
		t.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	return t
}

// store writes the app's own objects.
func (c *cluster) store(a *app) {
	c.touch()
	replicas, minReady, selector := new(int32(a.Replicas)), int32(a.MinReady/time.Second), appSelector(a.Name)
	switch a.Kind {
	case workload.Deployment:
		d := &appsv1.Deployment{ObjectMeta: named(a.Name)}
		d.Spec = appsv1.DeploymentSpec{Replicas: replicas, MinReadySeconds: minReady, Selector: selector, Template: a.template()}
		if d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType; a.MaxSurge+a.MaxUnavailable > 0 {
			d.Spec.Strategy = appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{
				MaxSurge: new(intstr.FromInt(a.MaxSurge)), MaxUnavailable: new(intstr.FromInt(a.MaxUnavailable)),
			}}
		}
		if a.overQuota {
			failure := appsv1.DeploymentCondition{Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue,
				Message: "exceeded quota"}
			d.Status.Conditions = append(d.Status.Conditions, failure)
		}
		c.db.deployments.put(d)
	case workload.StatefulSet:
		spec := appsv1.StatefulSetSpec{Replicas: replicas, MinReadySeconds: minReady, Selector: selector, Template: a.template()}
		c.db.statefulSets.put(&appsv1.StatefulSet{ObjectMeta: named(a.Name), Spec: spec})
	case workload.DaemonSet:
		c.db.daemonSets.put(&appsv1.DaemonSet{ObjectMeta: named(a.Name),
			Spec: appsv1.DaemonSetSpec{Selector: selector, Template: a.template()}})
	}
	for _, set := range a.sets {
		spec := appsv1.ReplicaSetSpec{Replicas: new(int32(set.replicas)), MinReadySeconds: minReady, Selector: selector,
			Template: a.template()}
		status := appsv1.ReplicaSetStatus{Replicas: int32(set.counted)}
		if set.overQuota {
			status.Conditions = []appsv1.ReplicaSetCondition{{Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue,
				Message: "exceeded quota"}}
		}
		c.db.replicaSets.put(&appsv1.ReplicaSet{ObjectMeta: named(set.name, a.reference()), Spec: spec, Status: status})
	}
}

func (c *cluster) podsOf(a *app) []*corev1.Pod {
	return slices.DeleteFunc(c.db.pods.all(), func(p *corev1.Pod) bool { return c.processes[p.UID].app != a })
}

func (c *cluster) podsOn(m *machine) []*corev1.Pod {
	return slices.DeleteFunc(c.db.pods.all(), func(p *corev1.Pod) bool { return p.Spec.NodeName != m.name })
}

func count(pods []*corev1.Pod, match func(*corev1.Pod) bool) (n int) {
	for _, p := range pods {
		if match(p) {
			n++
		}
	}
	return n
}

// createPod makes up a name if it is given none.
func (c *cluster) createPod(a *app, owner metav1.OwnerReference, name string, adjust func(*corev1.Pod)) {
	if a.created++; name == "" {
		name = fmt.Sprintf("%s-%04x%d", owner.Name, c.IntN(1<<16), a.created)
	}
	p := &corev1.Pod{ObjectMeta: named(name, owner), Spec: a.template().Spec, Status: corev1.PodStatus{Phase: corev1.PodPending}}
	p.UID, p.Labels = "", appLabel(a.Name)
	adjust(p)
	c.processes[c.db.pods.put(p).UID] = &process{app: a, sick: c.begun && a.Spoiled == newPods}
}

// deletePod removes a pod that has no node at once.
func (c *cluster) deletePod(p *corev1.Pod) {
	process := c.processes[p.UID]
	if p.Spec.NodeName == "" {
		c.db.pods.remove(p.Name)
	} else if p.DeletionTimestamp == nil {
		process.goneAt = time.Now().Add(process.app.StopsIn)
		c.db.pods.edit(p.Name, func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(30 * time.Second))) })
		c.after(process.app.StopsIn, c.touch)
	}
	c.sample(process.app)
}

// scale is an autoscaler.
func (c *cluster) scale(a *app, replicas int) {
	c.say("%s is scaled to %d", a.Name, replicas)
	a.Replicas, a.disturbed, a.meddled = replicas, time.Now(), true
	c.store(a)
	c.sample(a)
}

// rollOut gives a Deployment a new template.
func (c *cluster) rollOut(a *app) {
	c.say("%s gets a new template", a.Name)
	a.meddled = true
	a.sets = append(a.sets, &replicaSet{name: fmt.Sprintf("%s-%c", a.Name, 'a'+len(a.sets))})
	c.store(a)
}

// sicken breaks a pod for some time.
func (c *cluster) sicken(p *corev1.Pod, d time.Duration) {
	c.say("pod %s falls ill for %s", p.Name, d)
	process := c.processes[p.UID]
	before := process.sick
	process.sick, process.app.disturbed, process.app.meddled = true, time.Now(), true
	c.touch()
	c.after(d, func() {
		process.sick = before
		c.touch()
	})
}
