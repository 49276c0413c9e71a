package history

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clienttesting "k8s.io/client-go/testing"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/internal/wake"
	"github.com/nodesteward/nodesteward/test/lab/kubefake"
)

// rig is a Recorder on a fake clock. The test plays the drain and the watches.
type rig struct {
	*Recorder
	t     *testing.T
	api   kubefake.Client
	ttl   time.Duration
	down  atomic.Bool
	state departure.State
	stop  func()
	// machine is what the metadata tells the next agent that starts.
	machine departure.Instance

	mu      sync.Mutex
	pods    []*corev1.Pod
	changed wake.Signal
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, ttl: DefaultTTL, machine: departure.Instance{Type: "m5.large"}, api: kubefake.New(&appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: "web-abc",
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "Deployment", Name: "web", UID: "web-uid", Controller: new(true)}},
		}})}
		r.api.PrependReactor("*", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return r.down.Load(), nil, errors.New("connection refused")
		})
		r.start()
		defer func() { r.stop() }()
		test(r)
	})
}

func (r *rig) start() {
	machine := r.machine
	recorder := NewRecorder(Config{
		API: r.api, Cache: r, NodeName: "a", Self: types.NamespacedName{Namespace: "system", Name: "agent"}, TTL: r.ttl,
		Instance: func() departure.Instance { return machine }, OnWrite: func(bool) {}, Log: slog.New(slog.DiscardHandler),
	})
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() { recorder.Run(ctx) })
	r.Recorder, r.stop = recorder, func() { cancel(); running.Wait() }
}

func (r *rig) restart() {
	r.stop()
	r.start()
	r.decide(func(*departure.State) {})
}

func (r *rig) Node() *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{
		corev1.LabelInstanceTypeStable: "stale", corev1.LabelTopologyZone: "zone-a", "karpenter.sh/nodepool": "workers", "eks.amazonaws.com/capacityType": "ON_DEMAND",
	}}}
}

func (r *rig) Pods() ([]*corev1.Pod, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pods, true
}

func (r *rig) Changed() <-chan struct{} { return r.changed.Next() }

func (r *rig) show(pods ...*corev1.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pods = pods
	r.changed.Fire()
}

func (r *rig) decide(change func(*departure.State)) {
	before := r.state.Clone()
	change(&r.state)
	r.Decided(before, r.state.Clone(), time.Now())
	synctest.Wait()
}

func (r *rig) notice(source departure.Source, action departure.Action, leaving bool) {
	r.decide(func(s *departure.State) {
		s.Record = &departure.Record{
			Plan: departure.Plan{Action: action, Cause: source}, Started: time.Now(), Notices: []departure.Notice{{Source: source, Seen: time.Now()}},
		}
		if leaving {
			s.Record.Progress.Leaving = time.Now()
		}
	})
}

func (r *rig) drain() { r.notice(departure.Spot, departure.Retire, true) }

func (r *rig) close(outcome departure.Outcome) {
	r.decide(func(s *departure.State) {
		s.Record, s.Past.Last = nil, departure.Summary{Cause: departure.Requested, Outcome: outcome, Reason: "why", Ended: time.Now()}
	})
}

func (r *rig) evict(pod *corev1.Pod, grace time.Duration) {
	r.PodSignalled(eviction.Signal{Pod: pod, At: time.Now(), GraceAsked: 30 * time.Second, GraceGiven: grace})
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) leases() []coordinationv1.Lease {
	list, err := r.api.Tracker().List(coordinationv1.SchemeGroupVersion.WithResource("leases"), coordinationv1.SchemeGroupVersion.WithKind("Lease"), "system")
	if err != nil {
		r.t.Fatal(err)
	}
	return list.(*coordinationv1.LeaseList).Items
}

func (r *rig) record() *Record {
	r.t.Helper()
	leases := r.leases()
	if len(leases) != 1 {
		r.t.Fatalf("there are %d Leases", len(leases))
	}
	return mustRead(r.t, &leases[0])
}

func (r *rig) events() []corev1.Event {
	list, err := r.api.Tracker().List(corev1.SchemeGroupVersion.WithResource("events"), corev1.SchemeGroupVersion.WithKind("Event"), "shop")
	if err != nil {
		r.t.Fatal(err)
	}
	return list.(*corev1.EventList).Items
}

func (r *rig) calls(resource string, verbs ...string) int {
	return len(slices.DeleteFunc(r.api.Actions(), func(a clienttesting.Action) bool {
		return a.GetResource().Resource != resource || !slices.Contains(verbs, a.GetVerb())
	}))
}

// readyElsewhere shows a new pod of web to the watches that are open.
func (r *rig) readyElsewhere(name string, change func(*corev1.Pod)) {
	pod := web(name)
	pod.Spec.NodeName = "b"
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}}
	change(pod)
	if err := r.api.Tracker().Add(pod); err != nil {
		r.t.Fatal(err)
	}
}

func web(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: name, UID: types.UID(name), CreationTimestamp: metav1.Now(), Labels: map[string]string{"pod-template-hash": "abc"},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web-abc", Controller: new(true)}},
	}}
}

func TestARecordIsWrittenAtOnceAndThenEveryFewSeconds(t *testing.T) {
	withRig(t, func(r *rig) {
		var pods []*corev1.Pod
		for _, name := range strings.Split("abcdefghijklmnopqrst", "") {
			pods = append(pods, web(name))
		}
		r.show(pods...)
		r.drain()
		want := departure.Instance{Type: "m5.large", Zone: "zone-a", LifeCycle: "on-demand", Group: "workers"}
		if got := r.record(); len(got.Pods) != 20 || !got.Unfinished() || got.Instance != want {
			t.Fatalf("the first record is %+v", got)
		}
		for _, pod := range pods {
			r.evict(pod, 30*time.Second)
			r.pass(400 * time.Millisecond)
		}
		if calls := r.calls("pods", "watch") + r.calls("events", "create"); calls > 0 {
			t.Errorf("%d watches and Events competed with the evictions", calls)
		}
		r.pass(time.Second)
		if writes, got := r.calls("leases", "create", "update"), r.record(); writes != 4 || got.Counts.Stopped != 20 {
			t.Errorf("after 9 s and %d writes, the record has %+v", writes, got.Counts)
		}
		r.pass(time.Minute)
		if r.calls("pods", "watch") != 1 || r.calls("replicasets", "get") != 1 || r.calls("events", "create", "patch") != 1 {
			t.Errorf("the calls were %v", r.api.Actions())
		}
		r.api.ClearActions()
		if r.pass(24 * time.Hour); len(r.api.Actions()) > 0 {
			t.Errorf("with no change, it made the calls %v", r.api.Actions())
		}
	})
}

func TestANewNoticeDoesNotWaitForTheNextWrite(t *testing.T) {
	withRig(t, func(r *rig) {
		r.notice(departure.Requested, departure.Drain, true)
		r.pass(time.Second)
		r.decide(func(s *departure.State) {
			s.Record.Notices = []departure.Notice{{Source: departure.Spot, Seen: time.Now()}}
		})
		if got := r.record(); len(got.Notices) != 2 || r.leases()[0].Labels[InterruptionLabel] != "true" {
			t.Errorf("the Lease is %+v", r.leases()[0])
		}
	})
}

func TestWhichDeparturesAreRecorded(t *testing.T) {
	for name, c := range map[string]struct {
		play    func(*rig)
		class   string
		outcome departure.Outcome
	}{
		"a mark":                {play: func(r *rig) { r.notice(departure.Rebalance, departure.Mark, false) }, class: classBrief},
		"a waiting rebalance":   {play: func(r *rig) { r.notice(departure.Rebalance, departure.Replace, false) }, class: classBrief},
		"not a waiting expiry":  {play: func(r *rig) { r.notice(departure.Expiry, departure.Replace, false) }},
		"a refused request":     {func(r *rig) { r.close(departure.Refused) }, classBrief, departure.Refused},
		"a cancelled wait":      {func(r *rig) { r.notice(departure.Expiry, departure.Replace, false); r.close(departure.Cancelled) }, classBrief, departure.Cancelled},
		"a drain that gives up": {func(r *rig) { r.drain(); r.close(departure.GaveUp) }, classDrain, departure.GaveUp},
		"not with a TTL of 0":   {play: func(r *rig) { r.ttl = 0; r.restart(); r.drain() }},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				c.play(r)
				if r.pass(time.Minute); c.class == "" {
					if len(r.api.Actions()) > 0 {
						t.Errorf("it made the calls %v", r.api.Actions())
					}
				} else if got := r.record(); got.class() != c.class || got.Outcome != c.outcome || got.Unfinished() {
					t.Errorf("the record is %+v", got)
				}
				if c.outcome != "" && len(r.entries) > 0 {
					t.Error("the recorder still works on it")
				}
			})
		})
	}
}

func TestARestartedAgentGoesOnWithTheRecordAndTheEvent(t *testing.T) {
	withRig(t, func(r *rig) {
		first, second := web("first"), web("second")
		r.show(first, second)
		r.drain()
		r.evict(first, 30*time.Second)
		r.show(second)
		r.pass(40 * time.Second)
		if events := r.events(); len(events) != 1 || events[0].Type != corev1.EventTypeNormal || events[0].InvolvedObject.UID != "web-uid" {
			t.Fatalf("while a pod is held, the Events are %+v", events)
		}

		r.restart()
		r.evict(second, 10*time.Second)
		r.pass(5 * time.Second)
		r.readyElsewhere("third", func(*corev1.Pod) {})
		r.pass(10 * time.Second)
		if pods := r.record().Pods; len(pods) != 2 || pods[0].How != Evicted || pods[0].Gone.IsZero() || pods[0].Replacement.Name != "third" || !pods[1].GraceCut() {
			t.Errorf("the pods are %+v", pods)
		}
		if events := r.events(); len(events) != 1 || events[0].Type != corev1.EventTypeWarning || !strings.Contains(events[0].Message, "first, second (grace cut from 30s to 10s)") {
			t.Errorf("the Events are %+v", events)
		}
	})
}

func TestAnOutageLosesNothingAndHoldsNothingUp(t *testing.T) {
	withRig(t, func(r *rig) {
		pod, start := web("only"), time.Now()
		r.down.Store(true)
		r.show(pod)
		r.drain()
		r.evict(pod, 10*time.Second)
		r.Flush(r.t.Context())
		if hurt := r.Disrupted(r.state.Record); time.Since(start) > 0 || !slices.Equal(hurt, []string{"Deployment shop/web (grace cut from 30s to 10s)"}) {
			t.Errorf("after %s, the hurt workloads are %q", time.Since(start), hurt)
		}
		r.close(departure.Drained)
		r.pass(5 * time.Minute)
		r.down.Store(false)
		r.pass(15 * time.Second)
		if got := r.record(); got.Outcome != departure.Drained || got.Counts.GraceCut != 1 || len(r.events()) != 1 {
			t.Errorf("the record is %+v, and the Events are %v", got, r.events())
		}
	})
}

func TestAFailedWriteIsRepeatedThoughNothingChanges(t *testing.T) {
	withRig(t, func(r *rig) {
		r.down.Store(true)
		r.notice(departure.Rebalance, departure.Mark, false)
		r.pass(time.Minute)
		r.down.Store(false)
		if r.pass(15 * time.Second); len(r.leases()) != 1 {
			t.Errorf("the calls were %v", r.api.Actions())
		}
	})
}

func TestOnlyANewPodOfTheSameControllerIsAReplacement(t *testing.T) {
	withRig(t, func(r *rig) {
		early, late := web("z-early"), web("a-late")
		r.show(early, late)
		r.drain()
		r.pass(10 * time.Second)
		r.evict(early, 30*time.Second)
		r.pass(time.Second)
		r.evict(late, 30*time.Second)
		r.pass(5 * time.Second)
		r.readyElsewhere("older", func(p *corev1.Pod) { p.CreationTimestamp = early.CreationTimestamp })
		r.readyElsewhere("foreign", func(p *corev1.Pod) { p.OwnerReferences[0].Name = "other-abc" })
		r.readyElsewhere("abroad", func(p *corev1.Pod) { p.Namespace = "other" })
		r.readyElsewhere("starting", func(p *corev1.Pod) { p.Status.Conditions = nil })
		r.readyElsewhere("new", func(*corev1.Pod) {})
		ready := stamp(time.Now())
		r.pass(5 * time.Second)
		if pods := r.record().Pods; pods[0].Replacement != (Replacement{}) || pods[1].Replacement != (Replacement{ready, "new", "b"}) {
			t.Errorf("the pods are %+v", pods)
		}
	})
}

func TestPodsThatOthersStopAreNotCalledEvicted(t *testing.T) {
	withRig(t, func(r *rig) {
		stopping := func(name string, since time.Duration) *corev1.Pod {
			pod := web(name)
			pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(time.Now().Add(20*time.Second-since))), new(int64(20))
			return pod
		}
		done := web("c")
		done.Status.Phase = corev1.PodSucceeded
		r.show(stopping("a", 5*time.Second), web("b"), web("c"), web("d"), web("e"))
		r.drain()
		r.pass(2 * time.Second)
		r.show(stopping("b", 0), done, web("e"))
		r.pass(time.Second)
		r.close(departure.Cancelled)
		r.show(stopping("b", time.Second))
		r.pass(5 * time.Second)

		var got []string
		for _, p := range r.record().Pods {
			got = append(got, p.Name+" "+string(p.How)+strings.Repeat(" gone", oneIf(!p.Gone.IsZero())))
		}
		if want := []string{"a earlier gone", "b observed", "c completed gone", "d  gone", "e "}; !slices.Equal(got, want) {
			t.Errorf("got %q", got)
		}
	})
}

func TestAPodThatARolloutRemovesLeavesNoGap(t *testing.T) {
	for readyAfter, want := range map[time.Duration]Harm{-3 * time.Second: {}, 2 * time.Second: {Dark: 1}} {
		withRig(t, func(r *rig) {
			old := web("old")
			old.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "web-uid"}}
			deployment.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
			set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web-new"}}
			set.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(deployment, appsv1.SchemeGroupVersion.WithKind("Deployment"))}
			if err := errors.Join(r.api.Tracker().Add(deployment), r.api.Tracker().Add(set)); err != nil {
				t.Fatal(err)
			}
			r.show(old)
			r.drain()
			r.pass(10 * time.Second)
			r.readyElsewhere("new", func(pod *corev1.Pod) {
				pod.Labels, pod.OwnerReferences[0].Name = map[string]string{"app": "web", "pod-template-hash": "new"}, set.Name
				pod.Status.Conditions[0].LastTransitionTime = metav1.NewTime(time.Now().Add(readyAfter))
			})
			old = old.DeepCopy()
			old.DeletionTimestamp, old.DeletionGracePeriodSeconds = new(metav1.NewTime(time.Now().Add(30*time.Second))), new(int64(30))
			r.show(old)
			r.pass(time.Minute)
			if got := r.record(); got.Harm != want {
				t.Errorf("with the new revision ready %s later: %+v", readyAfter, got)
			}
		})
	}
}

func TestASecondDeletionDoesNotReplaceTheFirstSignal(t *testing.T) {
	withRig(t, func(r *rig) {
		pod := web("a")
		r.show(pod)
		r.drain()
		r.evict(pod, 30*time.Second)
		r.evict(pod, 4*time.Second)
		r.pass(time.Minute)
		if got := r.record().Pods[0]; got.GraceGiven != 30 {
			t.Errorf("got %+v", got)
		}
	})
}

func TestAnEventIsTriedAgainAfterTheRecordIsStored(t *testing.T) {
	withRig(t, func(r *rig) {
		until := time.Now().Add(time.Minute)
		r.api.PrependReactor("create", "events", func(clienttesting.Action) (bool, runtime.Object, error) {
			return time.Now().Before(until), nil, errors.New("etcd is slow")
		})
		pod := web("only")
		pod.Labels = nil // so that no wait for a replacement keeps the recorder at work
		r.show(pod)
		r.drain()
		r.evict(pod, 30*time.Second)
		r.show()
		r.close(departure.Drained)
		if r.pass(2 * time.Minute); len(r.events()) != 1 {
			t.Errorf("the Events are %v", r.events())
		}
	})
}

func TestACancelledDrainStillFollowsItsSurgedPods(t *testing.T) {
	withRig(t, func(r *rig) {
		surged := func(name string) *corev1.Pod {
			pod := web(name)
			pod.Annotations = map[string]string{surge.MarkAnnotation: `{"replicaSet":{"name":"web-abc"},"deployment":{"name":"web","uid":"web-uid"}}`}
			pod.OwnerReferences[0].Kind, pod.OwnerReferences[0].Name = "Deployment", "web"
			return pod
		}
		r.show(surged("replaced"), surged("returned"))
		r.drain()
		r.close(departure.Cancelled)
		r.pass(10 * time.Second)
		r.SurgeEnded(surged("returned"), surge.Undone, "")
		evicted := surged("replaced")
		evicted.DeletionTimestamp, evicted.DeletionGracePeriodSeconds = new(metav1.NewTime(time.Now().Add(30*time.Second))), new(int64(30))
		r.show(evicted) // the other has gone in a rollout
		r.pass(10 * time.Second)
		if pods := r.record().Pods; !pods[0].Stopped() || pods[0].Workload.Name != "web" || !pods[1].Left().IsZero() {
			t.Errorf("the pods are %+v", pods)
		}
	})
}

func TestARecordOfANewerFormatIsLeftAsItIs(t *testing.T) {
	withRig(t, func(r *rig) {
		r.drain()
		lease := r.leases()[0]
		lease.Annotations[summaryAnnotation] = `{"version":2}`
		if _, err := r.api.Leases("system").Update(r.t.Context(), &lease, metav1.UpdateOptions{}); err != nil {
			t.Fatal(err)
		}
		r.restart()
		r.api.ClearActions()
		if r.pass(time.Hour); r.leases()[0].Annotations[summaryAnnotation] != `{"version":2}` || len(r.api.Actions()) > 0 {
			t.Errorf("after %v, the Lease is %+v", r.api.Actions(), r.leases()[0])
		}
	})
}

func TestANewMachineOfTheSameNameLeavesTheOldOnesDescription(t *testing.T) {
	withRig(t, func(r *rig) {
		r.machine = departure.Instance{ID: "old", Type: "m5.large"}
		r.restart()
		r.drain()
		want := r.record().Instance

		r.machine = departure.Instance{ID: "new", Type: "c7i.large", Zone: "zone-b"}
		r.restart()
		r.close(departure.Cancelled)
		if r.pass(time.Minute); r.record().Instance != want || r.record().Ended.IsZero() {
			t.Errorf("the record is %+v", r.record())
		}
	})
}

func TestADrainThatWasOverWhenTheAgentCameBackIsNotCalledCancelled(t *testing.T) {
	withRig(t, func(r *rig) {
		r.show(web("held"))
		r.drain()
		r.stop()
		r.pass(time.Hour)
		r.start()
		r.close(departure.Cancelled) // as the policy does on a new boot
		r.pass(time.Minute)
		if got := r.record(); !got.Unfinished() || got.Outcome != "" || got.Ended.IsZero() || len(r.entries) > 0 {
			t.Errorf("the record is %+v", got)
		}
	})
}
