package simulation

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/internal/wake"
)

type nodeAPI struct{ *agent }

func (a nodeAPI) Node() (n *corev1.Node) {
	a.locked(func(w *world) { n = w.seenNode })
	return n
}

func (a nodeAPI) Pods() (pods []*corev1.Pod, known bool) {
	a.locked(func(w *world) {
		if known = time.Since(a.started) >= w.PodListLag; known {
			pods = w.seenPods
		}
	})
	return pods, known
}

func (a nodeAPI) Changed() <-chan struct{} { return a.w.changed.Next() }

func (a nodeAPI) SetUrgent(bool) {}

func (a nodeAPI) RefreshPods(ctx context.Context) (pods []*corev1.Pod, err error) {
	w := a.w
	err = a.call(ctx, apiServer, func() error {
		if pods = w.listPods(); !slices.Equal(pods, w.seenPods) {
			if w.watchSilent() {
				w.reach("list corrected the watch")
			}
			w.seenPods = pods
			w.changed.Fire()
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return pods, nil
}

// admission is the time that a dead webhook takes. The API server drops a call whose client hangs up before that.
func (a *agent) admission(ctx context.Context, call string) error {
	if d := a.w.Slow[call]; d > 0 && !wake.Sleep(ctx, d) {
		return ctx.Err()
	}
	return nil
}

func (a nodeAPI) Update(ctx context.Context, change func(*corev1.Node) error) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout) // as the real client does
	defer cancel()
	w := a.w
	if seen := a.Node(); seen != nil && w.Slow["patch"] > 0 {
		if next := seen.DeepCopy(); change(next) == nil && !equality.Semantic.DeepEqual(seen, next) && a.admission(ctx, "patch") != nil {
			return ctx.Err()
		}
	}
	return a.call(ctx, apiServer, func() error {
		if w.node == nil {
			return apierrors.NewNotFound(corev1.Resource("nodes"), "node")
		}
		next := w.node.DeepCopy()
		if err := change(next); err != nil {
			return err
		}
		if !maps.Equal(next.Annotations, w.node.Annotations) || next.Spec.Unschedulable != w.node.Spec.Unschedulable ||
			!slices.Equal(next.Spec.Taints, w.node.Spec.Taints) {
			w.checkWrite(w.node, next)
			w.node = next
			w.publish()
		}
		return nil
	})
}

func (a nodeAPI) Delete(ctx context.Context, uid types.UID) error {
	w := a.w
	return a.call(ctx, apiServer, func() error {
		if w.node != nil && w.node.UID == uid {
			w.require(w.kubeletStopped, "rule 4: the Node is deleted under a running kubelet")
			w.say("the Node is deleted")
			w.reach("Node deleted")
			w.node = nil
			w.publish()
		}
		return nil
	})
}

type podAPI struct{ *agent }

func (a podAPI) LocalServices(ctx context.Context, _ string) (eviction.LocalServices, error) {
	return nil, a.call(ctx, apiServer, func() error { return nil })
}

func (a podAPI) onPod(ctx context.Context, call string, target *corev1.Pod, effect func(*pod) error) error {
	if err := a.admission(ctx, call); err != nil {
		return err
	}
	return a.call(ctx, apiServer, func() error {
		p := a.w.find(target.UID)
		if p == nil {
			return apierrors.NewNotFound(corev1.Resource("pods"), target.Name)
		}
		a.w.require(p.kind < daemon, "rule 1: %s is not the agent's to touch", p.Name)
		return effect(p)
	})
}

func (w *world) askBudget(p *pod) error {
	// An operator opens its budget once it has seen the cordon.
	operatorWaits := p.operated && (w.node == nil || !w.node.Spec.Unschedulable)
	if p.signalled.IsZero() && (w.age() < p.budgetOpens || operatorWaits) {
		return apierrors.NewTooManyRequests("the budget allows no disruption", 0)
	}
	return nil
}

func (a podAPI) TryEvict(ctx context.Context, target *corev1.Pod) error {
	return a.onPod(ctx, "evict", target, a.w.askBudget)
}

func (a podAPI) TryDelete(ctx context.Context, target *corev1.Pod) error {
	return a.onPod(ctx, "delete", target, func(*pod) error { return nil })
}

func (a podAPI) MarkDisrupted(ctx context.Context, target *corev1.Pod) error {
	return a.onPod(ctx, "patch", target, func(*pod) error { return nil })
}

// EvictUnchanged never conflicts, because a simulated pod on this node is ready from its start or never.
func (a podAPI) EvictUnchanged(ctx context.Context, target *corev1.Pod, grace time.Duration) error {
	return a.Evict(ctx, target, grace)
}

func (a podAPI) Evict(ctx context.Context, target *corev1.Pod, grace time.Duration) error {
	w := a.w
	return a.onPod(ctx, "evict", target, func(p *pod) error {
		if err := w.askBudget(p); err != nil {
			return err
		}
		// Only the end of a surge that is being undone leaves the grace to the pod. It waits for no tier or balancer.
		if grace == 0 {
			w.say("pod %s is evicted by an undo", p.Name)
			w.require(surge.IsMarked(p.Pod) && (w.serving(p.deployment, p) > 0 || time.Since(p.deployment.changed) <= w.slowest()),
				"surge: an undo evicts %s, which is not replaced", p.Name)
			w.disrupt(p, p.grace)
			return nil
		}
		w.say("pod %s is evicted with %s", p.Name, grace)
		w.reach("evicted")
		if p.operated && w.onlyOpenEnded() {
			w.reach("operator let go")
		}
		if w.Slow["evict"] > 0 {
			w.reach("slow call succeeded")
		}
		w.checkSignal(p, grace, false)
		w.disrupt(p, grace)
		return nil
	})
}

func (a podAPI) Delete(ctx context.Context, target *corev1.Pod, grace time.Duration) error {
	w := a.w
	return a.onPod(ctx, "delete", target, func(p *pod) error {
		w.say("pod %s is deleted with %s", p.Name, grace)
		w.reach("overridden")
		w.checkSignal(p, grace, true)
		w.disrupt(p, grace)
		return nil
	})
}

func (a podAPI) Attachments(ctx context.Context, staying []*corev1.Pod) (names []string, err error) {
	if err := a.call(ctx, apiServer, func() error { names = slices.Sorted(maps.Keys(a.w.attachments)); return nil }); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(names, func(name string) bool {
		return slices.ContainsFunc(staying, func(p *corev1.Pod) bool { return p.Name == name })
	}), nil
}

func (a podAPI) Attached(ctx context.Context, name string) (attached bool, err error) {
	err = a.call(ctx, apiServer, func() error { attached = a.w.attachments[name]; return nil })
	return attached && err == nil, err
}

func (a podAPI) LocalVolumes(ctx context.Context, _ ...*corev1.Node) ([]eviction.LocalVolume, error) {
	return nil, a.call(ctx, apiServer, nothing)
}

func nothing() error { return nil }

// The history.

func (a *agent) Save(ctx context.Context, record *departure.Record) error {
	return a.call(ctx, leases, func() error { a.w.history = record.Clone(); return nil })
}

func (a *agent) Load(ctx context.Context) (record *departure.Record, err error) {
	err = a.call(ctx, leases, func() error { record = a.w.history.Clone(); return nil })
	return record, err
}

// The Auto Scaling group.

func (a *agent) Name(ctx context.Context) (string, error) {
	return "group", a.call(ctx, awsAPI, nothing)
}
func (a *agent) Heartbeat(ctx context.Context) (cloud.HookState, error) {
	return cloud.HookPending, a.call(ctx, awsAPI, func() error { a.w.lastHeartbeat = time.Now(); return nil })
}
func (a *agent) Prefetch(ctx context.Context, _ time.Time) error { return a.call(ctx, awsAPI, nothing) }

func (a *agent) Complete(ctx context.Context) (done bool, err error) {
	w := a.w
	err = a.call(ctx, awsAPI, func() error {
		if done = !time.Now().Before(w.hookPendingAt); done {
			w.checkHookMayComplete()
			w.reach("hook completed")
			w.after(10*time.Second, w.die)
		}
		return nil
	})
	return done, err
}

func (a *agent) Replace(ctx context.Context) error {
	w := a.w
	return a.call(ctx, awsAPI, func() error {
		if w.GroupRefuses {
			return fmt.Errorf("the group refuses (%w)", retry.ErrPermanent)
		}
		w.require(!w.ControlPlane && !w.Karpenter, "rule 1: a node is replaced that is not the agent's to replace")
		w.checkLingered("a replacement is asked for")
		w.checkSlotHandedOver()
		w.checkMayGoDown("a replacement is asked for")
		w.say("the group agrees to replace the instance")
		w.reach("replaced")
		w.after(5*time.Second, w.terminating)
		// A world has one notice from each source, so an earlier Standby keeps that one from being raised.
		w.after(w.Policy.DrainTimeout+16*time.Minute, w.die)
		return nil
	})
}

// The balancers.

func (a *agent) Find(ctx context.Context) (targets []departure.Target, err error) {
	if err := a.call(ctx, awsAPI, func() error {
		if a.w.registered {
			targets = []departure.Target{{ID: "i-1", Port: 80}}
		}
		return nil
	}); err != nil {
		return nil, err
	}
	return targets, nil
}

func (a *agent) Deregister(ctx context.Context, _ []departure.Target) error {
	w := a.w
	return a.call(ctx, awsAPI, func() error {
		w.say("the target is deregistered")
		w.registered = false
		record := w.storedRecord(w.node)
		w.leftUnrecorded = w.leftUnrecorded || w.apiUnreliable() && (record == nil || len(record.ToUndo.Targets) == 0)
		return nil
	})
}

func (a *agent) Register(ctx context.Context, _ []departure.Target) error {
	return a.call(ctx, awsAPI, func() error {
		a.w.say("the target is registered")
		a.w.reach("registered again")
		a.w.registered = true
		return nil
	})
}

func (a *agent) Draining(ctx context.Context, _ []departure.Target) (draining bool, err error) {
	err = a.call(ctx, awsAPI, func() error { draining = a.w.chance(0.7); return nil })
	return draining, err
}

// The host.

// logind is the shutdown lock.
type logind struct{ *agent }

func (a logind) Release() {
	a.locked(func(w *world) {
		w.checkShutdownMayGoOn()
		w.lockReleased = true
	})
}

func (a *agent) RunBeforeStop(ctx context.Context) error {
	return a.call(ctx, dbus, func() error { return a.w.hang(ctx, pick(a.w, time.Second, time.Hour)) })
}

func (a *agent) ArmRestart(ctx context.Context, after time.Duration) error {
	w := a.w
	return a.call(ctx, dbus, func() error {
		w.disarm()
		w.revival = w.after(after, func() {
			w.say("the timer starts the kubelet")
			w.reach("kubelet revived")
			w.revival = nil
			w.startKubelet()
		})
		return nil
	})
}

func (a *agent) StopKubelet(ctx context.Context) error {
	w := a.w
	return a.call(ctx, dbus, func() error {
		w.say("the kubelet is stopped")
		w.reach("kubelet stopped")
		if !w.kubeletStopped {
			w.checkKubeletMayStop()
		}
		w.kubeletStopped = true
		return nil
	})
}

func (a *agent) StartKubelet(ctx context.Context) error {
	w := a.w
	return a.call(ctx, dbus, func() error {
		w.say("the agent starts the kubelet")
		w.disarm()
		w.startKubelet()
		return nil
	})
}
