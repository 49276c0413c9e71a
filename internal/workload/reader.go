package workload

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	// parallelReads is how many workloads are read at once, and parallelPages how many pages of their pods.
	parallelReads = 16
	parallelPages = 3
)

// API is what this package reads of a cluster.
type API interface {
	Pods(namespace string) kube.Pods
	Deployments(namespace string) kube.Deployments
	ReplicaSets(namespace string) kube.ReplicaSets
	StatefulSets(namespace string) kube.StatefulSets
}

// kind reads the specs of one kind of controller, in one namespace.
type kind struct {
	get   func(ctx context.Context, name string) ([]*Spec, error)
	cache func(selected metav1.ListOptions, changed *wake.Signal) specCache
}

type specCache interface {
	Run(context.Context)
	Read() ([]*Spec, error)
	Refresh(context.Context) ([]*Spec, error)
}

func newKind[T, L any](resource kube.Resource[T, L], spec func(*T) *Spec) kind {
	get := func(ctx context.Context, name string) ([]*Spec, error) {
		ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
		defer cancel()
		object, err := resource.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		return []*Spec{spec(object)}, nil
	}
	return kind{get, func(selected metav1.ListOptions, changed *wake.Signal) specCache {
		return &kube.Cache[T, *Spec]{Source: kube.From(resource), Selected: selected, Keep: spec, Changed: changed}
	}}
}

// Reader reads workloads as they are. It asks for nothing twice, so each look at the cluster needs a new one.
type Reader struct {
	api   API
	pages *semaphore.Weighted

	owners        answers[Ref, Ref]
	specs, states answers[Ref, *State]
	pods          answers[podSelection, []*Pod]
	replicaSets   answers[string, []*Spec]
}

// NewReader makes no request.
func NewReader(api API) *Reader {
	return &Reader{api: api, pages: semaphore.NewWeighted(parallelPages)}
}

type podSelection struct{ namespace, selector string }

func (r *Reader) podCache(selection podSelection, changed *wake.Signal) *kube.Cache[corev1.Pod, *Pod] {
	return &kube.Cache[corev1.Pod, *Pod]{
		Source: kube.From(r.api.Pods(selection.namespace)), Selected: metav1.ListOptions{LabelSelector: selection.selector},
		Keep: NewPod, Changed: changed, WatchOptions: kube.WatchOptions{Pages: r.pages},
	}
}

// kindOf returns false for a kind that cannot be read.
func (r *Reader) kindOf(ref Ref) (kind, bool) {
	k, found := kinds(r.api, ref.Namespace)[ref.Kind]
	return k, found && ref.APIVersion == appsv1.SchemeGroupVersion.String()
}

// Of returns the workload of the pods that have this controller.
func (r *Reader) Of(ctx context.Context, controller Ref) (Ref, error) {
	if !controller.Is(ReplicaSet) {
		return controller, nil
	}
	return r.owners.get(controller, func() (Ref, error) {
		replicaSets, _ := r.kindOf(controller)
		found, err := replicaSets.get(ctx, controller.Name)
		switch {
		case err != nil:
			return Ref{}, fmt.Errorf("read %s: %w", controller, err)
		case len(found) == 0, controller.UID != "" && found[0].uid != controller.UID:
			return controller, nil
		}
		return found[0].workload, nil
	})
}

// Read returns the workload of the pods that have this controller, with all its pods.
func (r *Reader) Read(ctx context.Context, controller Ref) (*State, error) {
	spec, err := r.ReadSpec(ctx, controller)
	if err != nil || spec.Gone {
		return spec, err
	}
	return r.states.get(spec.Ref, func() (*State, error) {
		state, err := r.withPods(ctx, *spec)
		if err != nil {
			return nil, fmt.Errorf("read the pods of %s: %w", spec.Ref, err)
		}
		return state, nil
	})
}

// ReadSpec is Read without the pods. Of a kind that cannot be read, it has only the name.
func (r *Reader) ReadSpec(ctx context.Context, controller Ref) (*State, error) {
	ref, err := r.Of(ctx, controller)
	if err != nil {
		return nil, err
	}
	k, readable := r.kindOf(ref)
	if !readable {
		return withoutSpec(ref, nil, nil), nil
	}
	return r.specs.get(ref, func() (*State, error) {
		found, err := k.get(ctx, ref.Name)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", ref, err)
		}
		return withSpec(ref, found)
	})
}

// ReadSet returns a ReplicaSet's own spec, which is zero if it is gone.
func (r *Reader) ReadSet(ctx context.Context, set Ref) (Spec, error) {
	found, err := kinds(r.api, set.Namespace)[ReplicaSet].get(ctx, set.Name)
	if err != nil {
		return Spec{}, fmt.Errorf("read %s: %w", set, err)
	}
	if len(found) == 0 {
		return Spec{}, nil
	}
	return *found[0], nil
}

// ReadAhead reads the controllers' workloads a few at a time, so that Read has them.
func (r *Reader) ReadAhead(ctx context.Context, controllers []Ref) error {
	return readEach(ctx, controllers, r.Read)
}

// ReadSpecsAhead does the same for ReadSpec.
func (r *Reader) ReadSpecsAhead(ctx context.Context, controllers []Ref) error {
	return readEach(ctx, controllers, r.ReadSpec)
}

func readEach(ctx context.Context, controllers []Ref, read func(context.Context, Ref) (*State, error)) error {
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for _, controller := range controllers {
		group.Go(func() error {
			_, err := read(ctx, controller)
			return err
		})
	}
	return group.Wait()
}

// withPods returns a copy of a state that has no pods yet.
func (r *Reader) withPods(ctx context.Context, state State) (*State, error) {
	pods, err := r.listPods(ctx, podSelection{state.Namespace, state.selector})
	if err != nil {
		return nil, err
	}
	if state.HasSpec() {
		return &state, state.addPods(pods, func(controller Ref) (Ref, error) { return r.Of(ctx, controller) })
	}
	sets, err := r.replicaSets.get(state.Namespace, func() ([]*Spec, error) {
		return kinds(r.api, state.Namespace)[ReplicaSet].cache(metav1.ListOptions{}, nil).Refresh(ctx)
	})
	return withoutSpec(state.Ref, sets, pods), err
}

func (r *Reader) listPods(ctx context.Context, selection podSelection) ([]*Pod, error) {
	return r.pods.get(selection, func() ([]*Pod, error) { return r.podCache(selection, nil).Refresh(ctx) })
}

// answers keeps the result of each read, even an error, and lets callers share a read that is under way.
type answers[K comparable, V any] struct {
	mu    sync.Mutex
	reads map[K]func() (V, error)
}

func (a *answers[K, V]) get(key K, read func() (V, error)) (V, error) {
	a.mu.Lock()
	if a.reads == nil {
		a.reads = map[K]func() (V, error){}
	}
	once := a.reads[key]
	if once == nil {
		var value V
		var err error
		wait := wake.Once(func() { value, err = read() })
		once = func() (V, error) { wait(); return value, err }
		a.reads[key] = once
	}
	a.mu.Unlock()
	return once()
}
