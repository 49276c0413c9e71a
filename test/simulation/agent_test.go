package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/drain"
	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/cloud/aws"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// agent is one life of the agent's process. It is every part that its Controller works through.
type agent struct {
	*drain.Controller
	cloud.Group // for the calls that a drain does not make
	w           *world
	kill        context.CancelFunc
	started     time.Time
	// blind is set while its sources have yet to answer.
	blind bool
	recording
}

func (w *world) startAgent() {
	if w.agent != nil || w.kubeletStopped || w.off {
		return
	}
	if w.apiAway() {
		w.after(time.Second, w.startAgent) // it could not read its Node
		return
	}
	w.say("an agent starts")
	if w.age() > 0 {
		w.lastTrouble = time.Now()
	}
	w.deliver()
	w.seenPods = w.listPods()
	w.after(w.PodListLag, w.changed.Fire)
	ctx, kill := context.WithCancel(context.Background())
	a := &agent{w: w, kill: kill, started: time.Now(), blind: true}
	api := client{a, &w.db}
	config := drain.Config{
		Policy: w.Policy, Self: types.NamespacedName{Namespace: "default", Name: "agent"},
		BalancerWait: w.BalancerWait, Linger: w.Linger, StopKubelet: true,
		Node: nodeAPI{a}, Pods: podAPI{a}, Promises: a, Slots: a, Group: a, Host: a, Departed: a, Terms: aws.Terms, Reporter: reporter{a},
		Workloads: api, Turns: fleet.Turns{Leases: api.Leases(namespace)}, Recovery: a,
		Surge: w.Surge, SurgeTimeout: surgeTimeout, BootID: fmt.Sprint(w.bootID),
		Inhibitor: logind{a}, Now: a.now, Log: slog.New(slog.DiscardHandler),
	}
	if w.Direct {
		config.Balancers = a
	}
	if w.HostHook {
		config.BeforeStopTimeout = 30 * time.Second
	}
	a.Controller = drain.New(config)
	a.startRecorder(ctx, config.Self)
	a.Describe(func(m *departure.Machine) { m.Booted = w.booted })
	w.agent = a
	w.agents.Go(func() { a.Run(ctx) })
	w.after(pick(w, 0, 0, 3*time.Second), func() {
		a.blind = false
		for _, source := range departure.Sources() {
			if source != departure.Requested {
				w.tell(source)
			}
		}
	})
}

func (w *world) killAgent() {
	if w.agent != nil {
		w.agent.kill()
		w.agent = nil
		w.lastTrouble, w.stranded = time.Now(), w.stranded || w.kubeletStopped
	}
}

func (a *agent) now() time.Time { return time.Now().Add(time.Duration(a.w.clockError.Load())) }

var (
	errDead  = errors.New("the process is dead")
	errFault = errors.New("injected fault")
)

// call is the agent reaching out. It may fail or crash before or after the effect, be slow, or hang.
func (a *agent) call(ctx context.Context, to part, effect func() error) error {
	w := a.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.spins() {
		w.end()
	}
	if w.agent != a || ctx.Err() != nil {
		return errDead
	}
	troubled := w.age() < quietAfter
	fault, crash := troubled && w.chance(w.Faults[to]), troubled && w.chance(w.Crashes)
	landed := w.chance(0.5)
	if to == apiServer || to == leases {
		if w.apiAway() {
			fault, landed = true, false
		}
		if fault && to == apiServer {
			w.lastTrouble = time.Now()
		}
	}
	if fault && w.chance(0.2) {
		if to == apiServer || to == leases {
			return errors.Join(errFault, w.hang(ctx, kube.HedgeAfter)) // the real client then sends another
		}
		return errors.Join(errFault, w.hang(ctx, time.Minute))
	}
	if w.Faults[to] == 1 && troubled {
		landed = false
	}

	err := errFault
	if !fault && !crash || landed && !(fault && w.apiAway()) {
		err = effect()
	}
	switch {
	case crash && w.agent == a:
		w.say("the agent crashes in a call to %s", to)
		w.reach("crash")
		w.killAgent()
		w.after(w.upTo(5*time.Second), w.startAgent)
		return errDead
	case fault:
		return errFault
	}
	return err
}

func (a *agent) request(ctx context.Context, to part, verb string, effect func() error) error {
	if err := a.admission(ctx, verb); err != nil {
		return err
	}
	return a.call(ctx, to, effect)
}

func (a *agent) peek(look func()) (lag time.Duration, away bool) {
	a.locked(func(w *world) {
		look()
		away = w.apiAway()
	})
	return 0, away
}

func readFrom[T any](ctx context.Context, a *agent, from part, get func(*world) T) (value T, err error) {
	var got T
	if err = a.call(ctx, from, func() error { got = get(a.w); return nil }); err == nil {
		value = got
	}
	return value, err
}

// locked is for what the agent does without reaching out.
func (a *agent) locked(do func(*world)) {
	a.w.mu.Lock()
	defer a.w.mu.Unlock()
	if a.w.agent == a {
		do(a.w)
	}
}

func (a *agent) Promised(p *corev1.Pod) (until time.Time) {
	a.locked(func(w *world) {
		if p := w.find(p.UID); p != nil && p.promiseEnds > 0 {
			until = w.start.Add(p.promiseEnds)
		}
	})
	return until
}

// reporter is called under the Controller's locks and the world's, so it takes none where it can help it.
type reporter struct{ *agent }

func (reporter) Event(string, string, string) {}
func (reporter) Noticed(departure.Notice)     {}
func (reporter) Started(*departure.Record)    {}

func (r reporter) StepEnded(step departure.Step, result departure.StepResult, _ time.Duration) {
	r.locked(func(w *world) {
		w.say("step %s: %s %s", step, result.State, result.Reason)
		if step == departure.StepEvict && result.State == departure.Done {
			w.checkEmpty("rule 2: the eviction step is done")
		}
	})
}

func (r reporter) Finished(record *departure.Record) {
	r.locked(func(w *world) {
		w.say("outcome %s: %s", record.Progress.Outcome, record.Progress.Reason)
		w.reach(fmt.Sprint(record.Progress.Outcome))
		w.rollFailed = w.rollFailed || record.InRoll() && record.IsLeaving() && record.Progress.Outcome == departure.GaveUp && w.calm()
		if strings.Contains(record.Progress.Reason, "last ready pod") {
			w.reach("last ready pod kept")
		}
		if strings.HasPrefix(record.Progress.Reason, "no progress") {
			w.checkStalled()
		}
	})
}
