package simulation

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/surge"
)

// In a third of the worlds, the agents have a real Recorder. Where Leases are broken, all of its calls hang, and the
// rules about the drain's times must hold all the same. It draws no random number, so it changes no seed's world.

// records is the history's Leases.
type records struct {
	// kept never changes, and so needs no lock.
	kept    bool
	leases  map[string]*coordinationv1.Lease
	version int
	// signals has each pod's signals from all agents, in order.
	signals map[string][]eviction.Signal
}

// recording is an agent's part in the history.
type recording struct {
	recorder *history.Recorder
	// signals has, for each pod that this agent has signalled, its first signal and those of earlier agents,
	// which may have crashed before they stored theirs. The world's lock guards it.
	signals map[string][]eviction.Signal
}

func (a *agent) startRecorder(ctx context.Context, self types.NamespacedName) {
	a.signals = map[string][]eviction.Signal{}
	a.recorder = history.NewRecorder(history.Config{
		API: historyAPI{a}, Cache: nodeAPI{a}, NodeName: "node", Self: self, TTL: history.DefaultTTL,
		Instance: func() (none departure.Instance) { return none }, OnWrite: func(bool) {}, Log: slog.New(slog.DiscardHandler),
	})
	a.w.agents.Go(func() { a.recorder.Run(ctx) })
}

func (r reporter) Decided(before, after departure.State, now time.Time) {
	if r.w.records.kept {
		r.recorder.Decided(before, after, now)
	}
}

func (r reporter) SurgeEnded(pod *corev1.Pod, outcome surge.Outcome, _ time.Duration, why string) {
	r.recorder.SurgeEnded(pod, outcome, why)
}

func (r reporter) PodSignalled(signal eviction.Signal) {
	r.recorder.PodSignalled(signal)
	r.locked(func(w *world) {
		if w.records.signals == nil {
			w.records.signals = map[string][]eviction.Signal{}
		}
		name := signal.Pod.Name
		w.records.signals[name] = append(w.records.signals[name], signal)
		if r.signals[name] == nil {
			r.signals[name] = w.records.signals[name]
		}
	})
}

// Flush is the last moment at which the agent is sure to be heard, so every pod that it has signalled must be stored.
func (r reporter) Flush(ctx context.Context) {
	var signals map[string][]eviction.Signal
	r.locked(func(*world) { signals = maps.Clone(r.signals) })
	r.recorder.Flush(ctx)
	r.locked(func(w *world) {
		if !w.records.kept || ctx.Err() != nil || w.OutageUntil > 0 || w.Faults[leases] == 1 {
			return
		}
		var stored []history.Pod
		for lease := range maps.Values(w.records.leases) {
			record, err := history.Read(lease)
			if w.require(err == nil, "the agent stored a history that it cannot read: %v", err); err == nil {
				stored = append(stored, record.Pods...)
			}
		}
		for name, firsts := range signals {
			w.reach("history checked")
			w.require(slices.ContainsFunc(stored, func(p history.Pod) bool {
				return p.Name == name && slices.ContainsFunc(firsts, func(signal eviction.Signal) bool {
					return p.GraceGiven == int64(signal.GraceGiven/time.Second) && (p.How == history.Overridden) == signal.Overridden
				})
			}), "pod %s was signalled with %s, but the history has %+v", name, firsts[0].GraceGiven, stored)
		}
	})
}

// historyAPI has Leases that work like the API server's. It takes Events, and shows no replacement.
type historyAPI struct{ a *agent }

func (h historyAPI) Leases(string) kube.Leases             { return historyLeases{historyAPI: h} }
func (h historyAPI) Events(string) kube.Events             { return historyEvents{historyAPI: h} }
func (h historyAPI) Pods(string) kube.Pods                 { return historyPods{} }
func (h historyAPI) Deployments(string) kube.Deployments   { return nil }
func (h historyAPI) StatefulSets(string) kube.StatefulSets { return nil }
func (h historyAPI) ReplicaSets(string) kube.ReplicaSets   { return historyReplicaSets{} }

type (
	historyLeases struct {
		kube.Leases
		historyAPI historyAPI
	}
	historyEvents struct {
		kube.Events
		historyAPI historyAPI
	}
	historyPods        struct{ kube.Pods }
	historyReplicaSets struct{ kube.ReplicaSets }
)

func (h historyAPI) call(ctx context.Context, effect func(*world) error) error {
	err, hangs := errDead, false
	h.a.locked(func(w *world) {
		if hangs = w.Faults[leases] == 1 && w.age() < quietAfter; hangs {
			w.reach("history hung")
		} else if err = errFault; !w.apiAway() {
			err = effect(w)
		}
	})
	if hangs {
		<-ctx.Done()
		return ctx.Err()
	}
	return err
}

func (l historyLeases) Get(ctx context.Context, name string, _ metav1.GetOptions) (lease *coordinationv1.Lease, err error) {
	err = l.historyAPI.call(ctx, func(w *world) error {
		w.reach("history resumed")
		lease = w.records.leases[name]
		return nil
	})
	return lease, err
}

func (l historyLeases) Create(ctx context.Context, lease *coordinationv1.Lease, _ metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return l.Update(ctx, lease, metav1.UpdateOptions{})
}

func (l historyLeases) Update(ctx context.Context, lease *coordinationv1.Lease, _ metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	return lease, l.historyAPI.call(ctx, func(w *world) error {
		if old := w.records.leases[lease.Name]; old != nil && old.ResourceVersion != lease.ResourceVersion {
			return apierrors.NewAlreadyExists(coordinationv1.Resource("leases"), lease.Name)
		}
		if w.records.leases == nil {
			w.records.leases = map[string]*coordinationv1.Lease{}
		}
		w.records.version++
		lease.ResourceVersion, w.records.leases[lease.Name] = fmt.Sprint(w.records.version), lease
		return nil
	})
}

func (historyLeases) List(context.Context, metav1.ListOptions) (*coordinationv1.LeaseList, error) {
	return &coordinationv1.LeaseList{}, nil
}

func (historyLeases) DeleteCollection(context.Context, metav1.DeleteOptions, metav1.ListOptions) error {
	return nil
}

func (e historyEvents) Create(ctx context.Context, event *corev1.Event, _ metav1.CreateOptions) (*corev1.Event, error) {
	return event, e.historyAPI.call(ctx, func(*world) error { return nil })
}

func (historyPods) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewFake(), nil
}

func (historyReplicaSets) Get(_ context.Context, name string, _ metav1.GetOptions) (*appsv1.ReplicaSet, error) {
	return nil, apierrors.NewNotFound(appsv1.Resource("replicasets"), name)
}
