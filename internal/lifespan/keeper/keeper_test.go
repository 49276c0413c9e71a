package keeper

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const day = 24 * time.Hour

// world stands in for the API server, the metadata and the Auto Scaling group.
type world struct {
	mu      sync.Mutex
	changed wake.Signal

	node  *corev1.Node
	pods  []*corev1.Pod
	facts Facts
	// taints holds the Node's taints after each write.
	taints    []string
	protected bool
	awsErr    error
	awsCalls  int
	failing   map[string]bool
	warnings  []string
}

func newWorld(age time.Duration) *world {
	created := metav1.NewTime(time.Now().Add(-age))
	n := &corev1.Node{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: created}}
	return &world{node: n, facts: Facts{StopsKnown: true}, failing: map[string]bool{}}
}

func read[T any](w *world, field *T) T {
	w.mu.Lock()
	defer w.mu.Unlock()
	return *field
}

func (w *world) locked(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// after makes a change, and lets the keeper answer it.
func (w *world) after(change func()) {
	w.locked(change)
	w.changed.Fire()
	time.Sleep(time.Minute)
	synctest.Wait()
}

func (w *world) Node() *corev1.Node          { return read(w, &w.node) }
func (w *world) Pods() ([]*corev1.Pod, bool) { return read(w, &w.pods), true }
func (w *world) Changed() <-chan struct{}    { return w.changed.Next() }

func (w *world) Update(_ context.Context, change func(*corev1.Node) error) error {
	for {
		current, written := w.Node(), false
		wanted := current.DeepCopy()
		if err := change(wanted); err != nil || equality.Semantic.DeepEqual(current, wanted) {
			return err
		}
		w.locked(func() {
			written = w.node == current
			if written {
				var taints []string
				for _, taint := range wanted.Spec.Taints {
					taints = append(taints, taint.Value+":"+string(taint.Effect))
				}
				w.node, w.taints = wanted, append(w.taints, strings.Join(taints, ","))
			}
		})
		if written {
			w.changed.Fire()
			return nil
		}
	}
}

func (w *world) Protected(context.Context) (protected bool, err error) {
	w.locked(func() { protected, err, w.awsCalls = w.protected, w.awsErr, w.awsCalls+1 })
	return protected, err
}

func (w *world) Protect(_ context.Context, on bool) (err error) {
	w.locked(func() {
		w.awsCalls++
		err = w.awsErr
		if err == nil {
			w.protected = on
		}
	})
	return err
}

func (w *world) start(t *testing.T, config Config) (keeper *Keeper, stop func()) {
	config.Policy = lifespan.DefaultPolicy()
	keeper = New(config, Host{
		Node: w, Group: w, Log: slog.New(slog.DiscardHandler),
		Facts: func() Facts { return read(w, &w.facts) },
		Check: func(name string, err error) { w.locked(func() { w.failing[name] = err != nil }) },
		Warn:  func(_, message string) { w.locked(func() { w.warnings = append(w.warnings, message) }) },
	})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { keeper.Run(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	w.after(func() {})
	return keeper, stop
}

func (w *world) wantWrites(t *testing.T, want ...string) {
	t.Helper()
	if got := read(w, &w.taints); !slices.Equal(got, want) {
		t.Fatalf("the writes left the taints %q, want %q", got, want)
	}
}

func (w *world) isAnnotated() bool {
	return w.Node().Annotations[departure.DoNotDisruptAnnotation] != ""
}

// jobEndingIn has asked for one day.
func jobEndingIn(left time.Duration) []*corev1.Pod {
	return []*corev1.Pod{{
		ObjectMeta: metav1.ObjectMeta{Namespace: "jobs", Name: "job", Labels: map[string]string{lifespan.DefaultRequestLabel: "1"}},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning, StartTime: &metav1.Time{Time: time.Now().Add(left - day)}},
	}}
}

func TestOneWriteWhenTheDayTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(7*day - time.Hour)
		keeper, _ := w.start(t, Config{Mode: lifespan.Auto})
		time.Sleep(58 * time.Minute)
		w.wantWrites(t, "7:PreferNoSchedule")
		time.Sleep(time.Hour)
		w.wantWrites(t, "7:PreferNoSchedule", "6:PreferNoSchedule")
		if problems, err := testutil.CollectAndLint(keeper); err != nil || len(problems) > 0 || read(w, &w.awsCalls) > 0 {
			t.Errorf("metrics: %v, %v; or a call to AWS", problems, err)
		}
	})
}

func TestEnforceBeginsWhenARequestCouldOutliveTheNode(t *testing.T) {
	for held, want := range map[bool][]string{
		false: {"7:PreferNoSchedule", "6:NoSchedule"},
		true:  {"7:PreferNoSchedule", "6:PreferNoSchedule"},
	} {
		synctest.Test(t, func(t *testing.T) {
			w, mode := newWorld(7*day-time.Hour), lifespan.Enforce
			if held {
				owners := []metav1.OwnerReference{{Kind: "DaemonSet", Name: "intolerant", Controller: new(true)}}
				w.pods, mode = []*corev1.Pod{{ObjectMeta: metav1.ObjectMeta{OwnerReferences: owners}}}, lifespan.Prefer
			}
			w.start(t, Config{Mode: lifespan.Enforce})
			if state, err := lifespan.Read(w.Node()); err != nil || state.Mode != mode {
				t.Errorf("the young node's mode is %q, want %q (%v)", state.Mode, mode, err)
			}
			time.Sleep(2 * time.Hour)
			w.wantWrites(t, want...)
		})
	}
}

func TestARestartWithoutMetadataForgetsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(time.Hour)
		w.facts = Facts{Launched: time.Now().Add(-5*day - time.Hour), Stops: time.Now().Add(2*day + time.Hour), StopsKnown: true}
		_, stop := w.start(t, Config{Mode: lifespan.Enforce})
		stop()
		w.facts = Facts{}
		w.start(t, Config{Mode: lifespan.Enforce})
		w.wantWrites(t, "2:NoSchedule")
		w.after(func() { w.facts = Facts{Launched: time.Now(), StopsKnown: true} })
		w.wantWrites(t, "2:NoSchedule", "8:PreferNoSchedule")
	})
}

func TestKarpentersNodesGetTheLabel(t *testing.T) {
	for _, mode := range []lifespan.Mode{lifespan.Auto, lifespan.Report} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(time.Hour)
			w.node.Labels = map[string]string{"karpenter.sh/nodepool": "default"}
			w.start(t, Config{Mode: mode})
			w.wantWrites(t, "")
			if got := w.Node().Labels[lifespan.RemainingLabel]; got != "13" {
				t.Errorf("under %s the label is %q", mode, got)
			}
		})
	}
}

func TestReportRemovesTheTaintAndKeepsThePromise(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(2*day + time.Hour)
		w.pods = jobEndingIn(time.Hour)
		_, stop := w.start(t, Config{Mode: lifespan.Auto})
		stop()
		w.start(t, Config{Mode: lifespan.Report})
		w.wantWrites(t, "11:PreferNoSchedule", "")
		if n := w.Node(); len(n.Labels) > 0 || n.Annotations[lifespan.ProtectedUntilAnnotation] == "" {
			t.Errorf("labels %v, annotations %v", n.Labels, n.Annotations)
		}
	})
}

func TestProtectionLastsAsLongAsThePromise(t *testing.T) {
	for _, adminsProtection := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(2 * day)
			w.pods, w.protected = jobEndingIn(time.Hour), adminsProtection
			config := Config{Mode: lifespan.Prefer, Protect: true, ProtectInGroup: true}
			_, stop := w.start(t, config)
			stop()
			keeper, _ := w.start(t, config)
			if !read(w, &w.protected) || !w.isAnnotated() {
				t.Fatal("not protected while the promise holds")
			}
			time.Sleep(time.Hour)
			if read(w, &w.protected) != adminsProtection || w.isAnnotated() ||
				w.Node().Annotations[lifespan.ProtectedUntilAnnotation] != "" {
				t.Errorf("afterwards: protected %t, annotations %v", read(w, &w.protected), w.Node().Annotations)
			}
			kept := testutil.ToFloat64(keeper.metrics.promises.WithLabelValues("kept", "elapsed"))
			if kept != 1 || read(w, &w.awsCalls) > 10 {
				t.Errorf("%v promises kept, with %d calls to AWS", kept, read(w, &w.awsCalls))
			}
		})
	}
}

func TestTurningItOffLiftsProtectionOnceAWSAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(2 * day)
		w.pods = jobEndingIn(time.Hour)
		_, stop := w.start(t, Config{Mode: lifespan.Prefer, Protect: true, ProtectInGroup: true})
		stop()
		w.awsErr = errors.New("throttled")
		w.start(t, Config{Mode: lifespan.Off})
		w.locked(func() {
			if len(w.node.Spec.Taints) > 0 || !w.protected || !w.failing[checkProtect] {
				t.Errorf("while AWS fails: taints %v, protected %t, checks %v", w.node.Spec.Taints, w.protected, w.failing)
			}
		})
		w.after(func() { w.awsErr = nil })
		w.locked(func() {
			state, _ := lifespan.Read(w.node)
			if state.Mode != lifespan.Off || state.Own.ScaleIn || len(w.node.Annotations) > 1 || w.protected || w.failing[checkProtect] {
				t.Errorf("afterwards: annotations %v, protected %t, checks %v", w.node.Annotations, w.protected, w.failing)
			}
		})
	})
}

func TestABurstOfBrokenPromisesIsCountedInFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(2 * day)
		for i := range 110 {
			pod := jobEndingIn(time.Hour)[0]
			pod.UID = types.UID(strconv.Itoa(i))
			w.pods = append(w.pods, pod)
		}
		keeper, _ := w.start(t, Config{Mode: lifespan.Prefer})
		w.after(func() {
			w.pods = nil
			w.facts.Departure = &departure.Record{
				Plan: departure.Plan{Action: departure.Retire, Cause: departure.Spot}, Progress: departure.Progress{Leaving: time.Now()},
			}
		})
		broken, events := testutil.ToFloat64(keeper.metrics.promises.WithLabelValues("broken", "spot")), read(w, &w.warnings)
		if broken != 110 || len(events) != 10 || !strings.Contains(events[0], "jobs/job") {
			t.Errorf("counted %v, with the Events %q", broken, events)
		}
	})
}

func TestOwnershipOutlastsTheAnnotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(2 * day)
		w.pods = jobEndingIn(time.Hour)
		w.start(t, Config{Mode: lifespan.Prefer, Protect: true, ProtectInGroup: true})
		w.after(func() {
			w.node = w.node.DeepCopy()
			delete(w.node.Annotations, lifespan.StateAnnotation)
		})
		w.after(func() { w.pods = nil })
		if read(w, &w.protected) || w.isAnnotated() {
			t.Errorf("still protected: %v", w.Node().Annotations)
		}
	})
}
