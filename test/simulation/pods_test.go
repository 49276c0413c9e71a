package simulation

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
)

type kind int

const (
	ordinary kind = iota
	critical
	stoppedDaemon
	// The kinds from here on must never be touched.
	daemon
	mirror
	theAgent
)

// traits is how a pod behaves.
type traits struct {
	kind                                       kind
	owner                                      string
	grace, needs                               time.Duration
	budgetOpens, promiseEnds                   time.Duration // from the start of the world
	volume, hostPort, stuck, comesBack, pinned bool
	// operated pods have a budget that their operator opens when it sees the cordon.
	operated   bool
	deployment *deployment
}

type pod struct {
	*corev1.Pod
	traits
	arrived, signalled time.Time
	// short is how many pods its Deployment lacked when it surged.
	short   int
	granted time.Duration
	// replacement is set on a pod that took the place of an evicted one.
	replacement bool
	// unstarted is set on a pod that came while the kubelet was stopped.
	unstarted bool
}

func (w *world) randomPod() traits {
	return traits{
		kind: pick(w, ordinary, ordinary, ordinary, critical, stoppedDaemon), owner: fmt.Sprint("owner-", w.Uint32()),
		grace:       pick(w, time.Second, 30*time.Second, 30*time.Second, 90*time.Second, 10*time.Minute),
		needs:       pick(w, time.Second, 10*time.Second, time.Hour),
		budgetOpens: pick(w, 0, 0, 0, 0, 100*time.Second, 24*time.Hour), promiseEnds: pick(w, 0, 0, 0, 0, 0, 0, 0, 5*time.Minute),
		volume: w.chance(0.2), hostPort: w.chance(0.2), stuck: w.chance(0.02), comesBack: w.chance(0.04), pinned: w.chance(0.03),
		operated: w.chance(0.1),
	}
}

func (w *world) addFixtures() {
	w.addPod(traits{kind: daemon, owner: "cni", volume: w.chance(0.3)})
	w.addPod(traits{kind: mirror, owner: "static"})
	w.addPod(traits{kind: theAgent, owner: "agent"})
}

func (w *world) addPod(t traits) *pod {
	name := fmt.Sprint(t.owner, "-", w.Uint32())
	p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "default", Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(time.Now().Truncate(time.Second)),
		Annotations: map[string]string{},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "Custom", Name: t.owner, UID: types.UID(t.owner),
			Controller: new(true)}},
	}}
	p.Spec.TerminationGracePeriodSeconds = new(int64(t.grace.Seconds()))
	p.Spec.NodeName, p.Spec.HostNetwork = "node", t.hostPort
	switch t.kind {
	case ordinary:
	case critical:
		p.Spec.Priority = new(int32(2_000_000_000))
	case stoppedDaemon, daemon:
		p.OwnerReferences[0].Kind = "DaemonSet"
		p.Annotations[departure.StopOnDrainAnnotation] = fmt.Sprint(t.kind == stoppedDaemon)
	case mirror:
		p.Annotations[corev1.MirrorPodAnnotationKey] = "hash"
	case theAgent:
		p.Name = "agent"
	}
	if t.deployment != nil {
		p.OwnerReferences[0], p.Labels = t.deployment.owner(), appLabel(t.deployment.name)
		setReady(p)
	}
	if t.pinned {
		p.Annotations[departure.DoNotDisruptAnnotation] = "true"
	}
	if t.volume {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{}}
		p.Spec.Volumes = []corev1.Volume{{VolumeSource: source}}
		w.attachments[name] = true
		w.showAttachments()
	}
	if t.kind < daemon {
		w.lastTier = max(w.lastTier, t.kind)
	}
	added := &pod{Pod: p, traits: t, arrived: time.Now(), unstarted: w.kubeletStopped}
	w.pods = append(w.pods, added)
	w.say("pod %s arrives: %+v", name, t)
	w.publish()
	return added
}

func (w *world) listPods() []*corev1.Pod {
	list := make([]*corev1.Pod, len(w.pods))
	for i, p := range w.pods {
		list[i] = p.Pod
	}
	return list
}

func (w *world) find(uid types.UID) *pod {
	if i := slices.IndexFunc(w.pods, func(p *pod) bool { return p.UID == uid }); i >= 0 {
		return w.pods[i]
	}
	return nil
}

// disrupt is terminate, for an eviction or the agent's deletion.
func (w *world) disrupt(p *pod, grace time.Duration) {
	if p.DeletionTimestamp == nil {
		p.Pod = p.DeepCopy()
		setCondition(p.Pod, corev1.DisruptionTarget, true)
		w.terminate(p, grace)
	}
}

// terminate starts a pod's deletion. The kubelet keeps to the first grace period, whatever comes later.
func (w *world) terminate(p *pod, grace time.Duration) {
	if p.DeletionTimestamp != nil {
		return
	}
	ends := metav1.NewTime(time.Now().Add(grace))
	p.signalled, p.granted, w.lastProgress = time.Now(), grace, time.Now()
	changed := *p.Pod
	changed.DeletionTimestamp = &ends
	p.Pod = &changed
	w.publish()
	w.syncSoon(p.deployment)
	w.after(min(grace, p.needs), func() { w.finish(p) })
}

// finish is the kubelet's part of a deletion.
func (w *world) finish(p *pod) {
	if p.signalled.IsZero() || p.stuck || w.kubeletStopped || w.off || w.find(p.UID) == nil {
		return
	}
	w.say("pod %s is gone", p.Name)
	w.lastProgress = time.Now()
	w.pods = slices.DeleteFunc(slices.Clone(w.pods), func(other *pod) bool { return other == p })
	w.publish()
	w.syncSoon(p.deployment)
	if p.volume {
		w.after(15*time.Second, func() {
			delete(w.attachments, p.Name)
			w.showAttachments()
		})
	}
	if p.comesBack || p.kind == stoppedDaemon {
		next := p.traits
		next.volume = false
		w.after(100*time.Millisecond, func() { w.addPod(next).replacement = true })
	}
}

func (w *world) showAttachments() {
	w.editNode(func(n *corev1.Node) { n.Status.VolumesAttached = make([]corev1.AttachedVolume, len(w.attachments)) })
}
