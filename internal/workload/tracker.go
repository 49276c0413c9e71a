package workload

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

var ownerBackoff = retry.Backoff{First: 250 * time.Millisecond, Max: 2 * time.Second, Jitter: 0.25}

// TrackerAPI is what a Tracker reads of a cluster.
type TrackerAPI interface {
	API
	PodDisruptionBudgets(namespace string) kube.PodDisruptionBudgets
}

// Tracker watches the workloads that it is asked about. One goroutine calls its methods, and none of them waits for the API server.
// Until a first answer has come, their error is kube.ErrNotRead.
type Tracker struct {
	api     TrackerAPI
	reader  *Reader
	changed wake.Signal
	running sync.WaitGroup

	owners  watches[Ref, *atomic.Pointer[ownerAnswer]]
	specs   watches[Ref, specCache]
	pods    watches[podSelection, *kube.Cache[corev1.Pod, *Pod]]
	budgets watches[string, *kube.Cache[policyv1.PodDisruptionBudget, Budget]]
	// states holds the answers since the last Sweep.
	states *answers[Ref, *State]
	// doubted holds the ReplicaSets that have been read again because their workload was gone.
	doubted map[[2]Ref]bool
}

// NewTracker makes no request.
func NewTracker(api TrackerAPI) *Tracker {
	return &Tracker{api: api, reader: NewReader(api), states: &answers[Ref, *State]{}, doubted: map[[2]Ref]bool{}}
}

// Changed returns a channel that is closed when an answer may have changed.
func (t *Tracker) Changed() <-chan struct{} { return t.changed.Next() }

// Sweep stops the watches that no call has needed since the last Sweep. Between two sweeps, a workload's State stays the same.
func (t *Tracker) Sweep() {
	t.owners.sweep()
	t.specs.sweep()
	t.pods.sweep()
	t.budgets.sweep()
	t.states = &answers[Ref, *State]{}
	if len(t.owners) == 0 {
		clear(t.doubted)
	}
}

// Wait returns when the watches have ended, after the end of their context.
func (t *Tracker) Wait() { t.running.Wait() }

// State returns the workload of the pods that have this controller.
func (t *Tracker) State(ctx context.Context, controller Ref) (*State, error) {
	ref, err := t.Of(ctx, controller)
	if err != nil {
		return nil, err
	}
	state, err := t.states.get(ref, func() (*State, error) { return t.watch(ctx, ref) })
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", ref, err)
	}
	// An orphaning delete and an adoption both give a ReplicaSet's pods another workload.
	if pair := [2]Ref{controller, ref}; state.Gone && controller.Is(ReplicaSet) && !t.doubted[pair] {
		t.doubted[pair] = true
		t.owners.stop(controller)
		t.changed.Fire()
		return nil, kube.ErrNotRead
	}
	return state, nil
}

func (t *Tracker) watch(ctx context.Context, ref Ref) (*State, error) {
	k, readable := t.reader.kindOf(ref)
	if !readable {
		sets, setsErr := t.watchSpecs(ctx, Ref{Namespace: ref.Namespace}, kinds(t.api, ref.Namespace)[ReplicaSet], metav1.ListOptions{})
		pods, podsErr := t.watchPods(ctx, podSelection{namespace: ref.Namespace})
		return withoutSpec(ref, sets, pods), errors.Join(setsErr, podsErr)
	}
	found, specErr := t.watchSpecs(ctx, ref, k, kube.Named(ref.Name))
	if specErr != nil && len(found) == 0 {
		return nil, specErr
	}
	state, err := withSpec(ref, found)
	if err != nil || state.Gone {
		return state, err
	}
	pods, err := t.watchPods(ctx, podSelection{ref.Namespace, state.selector})
	if err != nil {
		return nil, err
	}
	if err := state.addPods(pods, func(controller Ref) (Ref, error) { return t.Of(ctx, controller) }); err != nil {
		return nil, err
	}
	return state, specErr
}

// Awaited returns how many pods a ReplicaSet wants and has not seen. It waits for none that it has failed to create.
func (t *Tracker) Awaited(ctx context.Context, set Ref) (int, error) {
	found, err := t.watchSpecs(ctx, set, kinds(t.api, set.Namespace)[ReplicaSet], kube.Named(set.Name))
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", set, err)
	}
	if len(found) == 0 || found[0].CreateError != "" {
		return 0, nil
	}
	return found[0].Replicas - found[0].counted, nil
}

func (t *Tracker) watchSpecs(ctx context.Context, key Ref, k kind, selected metav1.ListOptions) ([]*Spec, error) {
	return t.specs.use(ctx, key, func(ctx context.Context) specCache {
		cache := k.cache(selected, &t.changed)
		t.running.Go(func() { cache.Run(ctx) })
		return cache
	}).Read()
}

func (t *Tracker) watchPods(ctx context.Context, selection podSelection) ([]*Pod, error) {
	return t.pods.use(ctx, selection, func(ctx context.Context) *kube.Cache[corev1.Pod, *Pod] {
		cache := t.reader.podCache(selection, &t.changed)
		t.running.Go(func() { cache.Run(ctx) })
		return cache
	}).Read()
}

type ownerAnswer struct {
	workload Ref
	err      error
}

// Of returns the workload of the pods that have this controller. It reads each ReplicaSet once.
func (t *Tracker) Of(ctx context.Context, controller Ref) (Ref, error) {
	if !controller.Is(ReplicaSet) {
		return controller, nil
	}
	answer := t.owners.use(ctx, controller, func(ctx context.Context) *atomic.Pointer[ownerAnswer] {
		latest := new(atomic.Pointer[ownerAnswer])
		latest.Store(&ownerAnswer{err: kube.ErrNotRead})
		t.running.Go(func() {
			_ = ownerBackoff.Do(ctx, func(ctx context.Context) error {
				workload, err := NewReader(t.api).Of(ctx, controller)
				latest.Store(&ownerAnswer{workload, err})
				t.changed.Fire()
				return err
			})
		})
		return latest
	}).Load()
	return answer.workload, answer.err
}

// Budget is a PodDisruptionBudget.
type Budget struct {
	selector labels.Selector
	// Closed is set if it allows no disruption.
	Closed bool
	// CountsReplicas is set if it goes by the replicas of its pods' controllers, and not by a fixed number.
	CountsReplicas bool
}

// NewBudget keeps what is needed of a budget.
func NewBudget(from *policyv1.PodDisruptionBudget) Budget {
	selector, err := metav1.LabelSelectorAsSelector(from.Spec.Selector)
	if err != nil {
		selector = labels.Nothing() // as the eviction API takes it
	}
	least := from.Spec.MinAvailable
	scaled := from.Spec.MaxUnavailable != nil || least != nil && least.Type == intstr.String
	return Budget{selector, from.Status.DisruptionsAllowed == 0, scaled}
}

// Selects reports whether the budget covers a pod of its namespace.
func (b Budget) Selects(pod *corev1.Pod) bool { return b.selector.Matches(labels.Set(pod.Labels)) }

// Budget returns the budget that selects a pod, or nil.
func (t *Tracker) Budget(ctx context.Context, pod *corev1.Pod) (*Budget, error) {
	all, err := t.budgets.use(ctx, pod.Namespace, func(ctx context.Context) *kube.Cache[policyv1.PodDisruptionBudget, Budget] {
		cache := &kube.Cache[policyv1.PodDisruptionBudget, Budget]{
			Source: kube.From(t.api.PodDisruptionBudgets(pod.Namespace)), Keep: NewBudget, Changed: &t.changed,
		}
		t.running.Go(func() { cache.Run(ctx) })
		return cache
	}).Read()
	if err != nil {
		return nil, fmt.Errorf("read the disruption budgets of %s: %w", pod.Namespace, err)
	}
	for _, budget := range all {
		if budget.Selects(pod) {
			return &budget, nil
		}
	}
	return nil, nil
}

// watches holds what runs for as long as it is used.
type watches[K comparable, V any] map[K]*watch[V]

type watch[V any] struct {
	value V
	stop  context.CancelFunc
	used  bool
}

func (all *watches[K, V]) use(ctx context.Context, key K, start func(context.Context) V) V {
	if *all == nil {
		*all = watches[K, V]{}
	}
	w := (*all)[key]
	if w == nil {
		ctx, stop := context.WithCancel(ctx)
		w = &watch[V]{value: start(ctx), stop: stop}
		(*all)[key] = w
	}
	w.used = true
	return w.value
}

func (all watches[K, V]) sweep() {
	for key, w := range all {
		if !w.used {
			all.stop(key)
		}
		w.used = false
	}
}

func (all watches[K, V]) stop(key K) {
	all[key].stop()
	delete(all, key)
}
