package history

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/otherdrain"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/internal/workload"
)

const (
	// maxPods bounds the memory of a node that stands drained for days while pods that tolerate that come and go.
	maxPods = 2000
	// maxPodText bounds each piece of free text about a pod.
	maxPodText = 300
)

func idOf(pod *corev1.Pod) string { return fmt.Sprintf("%.5x", sha256.Sum256([]byte(pod.UID))) }

// WorkloadOf names a pod's workload without a request.
func WorkloadOf(pod *corev1.Pod) Workload { return storedWorkload(workload.Guess(pod)) }

func storedWorkload(ref workload.Ref) Workload {
	return Workload{ref.APIVersion, ref.Kind, ref.Name, ref.UID}
}

// String is the kind and the name, as kubectl takes them.
func (w Workload) String() string {
	if w.Name == "" {
		return ""
	}
	return strings.ToLower(w.Kind) + "/" + w.Name
}

// track returns a pod's part of the record, and adds it if need be. It returns nil for a pod that stays, and over maxPods.
// The caller holds the lock.
func (e *entry) track(pod *corev1.Pod) *Pod {
	id := idOf(pod)
	if p := e.pods[id]; p != nil || len(e.pods) >= maxPods {
		return p
	}
	needs, leaves := eviction.Classify(pod, e.Self)
	if !leaves {
		return nil
	}
	p := &Pod{Namespace: pod.Namespace, Name: pod.Name, ID: id}
	e.pods[id], e.uids[id] = p, pod.UID
	e.editPod(p, func() {
		p.Workload, p.GraceAsked = WorkloadOf(pod), int64(needs.Grace/time.Second)
		p.Unready = pod.DeletionTimestamp == nil && !workload.IsReady(pod)
		if owner := workload.ControllerOf(pod); !owner.IsZero() && needs.Tier != eviction.Daemon {
			p.Controller, p.Selector = owner.Name, selectorOf(pod)
		}
		if mark := surge.ReadMark(pod); mark != nil {
			p.Controller = cmp.Or(mark.ReplicaSet.Name, p.Controller)
		}
	})
	return p
}

// lookAtPods takes in the node's pods. The caller holds the lock.
func (e *entry) lookAtPods(pods []*corev1.Pod) {
	now, inForce := e.now(), e.record.Ended.IsZero()
	present := make(map[string]*corev1.Pod, len(pods))
	for _, pod := range pods {
		present[idOf(pod)] = pod
		if inForce && !workload.Finished(pod) {
			e.track(pod)
		}
	}
	for id, p := range e.pods {
		// What happens to a pod after the node is back in service is no part of this departure.
		if p.Gone.IsZero() && inForce || p.onItsWay() {
			e.editPod(p, func() { e.lookAtPod(p, present[id], now) })
		}
	}
}

// onItsWay reports whether a pod may still go after its departure has ended. A surged one does if its replacement is ready.
func (p *Pod) onItsWay() bool {
	return p.Gone.IsZero() && (p.Stopped() || !p.Surged.IsZero() && p.SurgeFailed == "")
}

func (e *entry) lookAtPod(p *Pod, pod *corev1.Pod, now time.Time) {
	if pod == nil || workload.Finished(pod) {
		p.Gone = departure.Later(now, p.Signalled)
		if e.ExitCode != nil {
			p.ExitCode = e.ExitCode(e.uids[p.ID])
		}
	}
	if pod == nil {
		return
	}
	e.uids[p.ID], p.Unready = pod.UID, p.Unready && !workload.IsReady(pod)
	if p.AskedBy == "" {
		if asked := otherdrain.ReadStamp(pod); asked != nil && !stamp(asked.At).Before(e.record.Started) {
			p.AskedBy = asked.By
		}
	}
	if p.Surged.IsZero() && p.How == "" && surge.IsDetached(pod) {
		p.Surged, p.Workload = now, WorkloadOf(pod)
	}
	switch grace := ptr.Deref(pod.DeletionGracePeriodSeconds, 0); {
	case p.How != "":
	case pod.DeletionTimestamp != nil && grace > 0:
		// The timestamp is the end of the grace period, in whole seconds.
		p.Signalled = stamp(pod.DeletionTimestamp.Add(-time.Duration(grace) * time.Second))
		p.How, p.GraceGiven = Earlier, grace
		if !p.Signalled.Before(e.record.DrainStarted.Truncate(time.Second)) {
			p.How, p.Cause, p.Signalled = Observed, e.record.Cause, departure.Later(p.Signalled, e.record.DrainStarted)
		}
	case pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodSucceeded:
		p.How = Completed
	}
}

func (e *entry) podSignalled(signal eviction.Signal) {
	e.locked(func() {
		e.signalled = signal.At
		p := e.track(signal.Pod)
		// After a silent watch, a pod may be deleted twice. The kubelet keeps to the first deletion.
		if p == nil || p.How == Evicted || p.How == Overridden {
			return
		}
		e.editPod(p, func() {
			p.How = Evicted
			if signal.Overridden {
				p.How = Overridden
			}
			if !signal.Workload.IsZero() {
				p.Workload = storedWorkload(signal.Workload)
			}
			p.Signalled, p.Cause, p.GraceGiven = stamp(signal.At), e.record.Cause, int64(signal.GraceGiven/time.Second)
			p.HeldBy, p.PromisedUntil = cmp.Or(shorten(signal.HeldBy, maxPodText), p.HeldBy), stamp(signal.PromisedUntil)
			if !p.Gone.IsZero() {
				p.Gone = departure.Later(p.Gone, p.Signalled) // the watch was quicker than the answer
			}
		})
	})
}

func (e *entry) surgeEnded(pod *corev1.Pod, outcome surge.Outcome, why string) {
	e.locked(func() {
		p := e.pods[idOf(pod)]
		if p == nil || !e.record.Ended.IsZero() && !p.onItsWay() {
			return
		}
		e.editPod(p, func() {
			if outcome == surge.Replaced {
				p.Replacement.Ready = departure.Earliest(p.Replacement.Ready, e.now())
			} else if why != "" || p.How == "" {
				p.SurgeFailed = cmp.Or(shorten(why, maxPodText), "the surge was undone")
			}
		})
	})
}

// noteBlockers keeps what holds the pods that may never be signalled. The caller holds the lock.
func (e *entry) noteBlockers(blockers []departure.Blocker) {
	if len(blockers) == 0 {
		return
	}
	for _, p := range e.pods {
		if p.How != "" || !p.Gone.IsZero() {
			continue
		}
		name := p.Namespace + "/" + p.Name
		if i := slices.IndexFunc(blockers, func(b departure.Blocker) bool { return b.Pod == name }); i >= 0 {
			e.editPod(p, func() { p.HeldBy = shorten(blockers[i].Reason, maxPodText) })
		}
	}
}
