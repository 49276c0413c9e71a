package history

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// EventReason is that of the Event which a workload gets.
const EventReason = "NodeDeparture"

const (
	// An Event waits until all of its workload's pods have been signalled, but no longer than maxEventDelay.
	maxEventDelay = 30 * time.Second
	// staleAfter keeps a restarted agent from sending again an Event that the API server has expired, by default after an hour.
	staleAfter     = 30 * time.Minute
	parallelEvents = 4
	// maxEventText leaves room for the command within the API server's 1,024 bytes.
	maxEventText = 500
)

// affected is the pods of one workload that a drain has stopped.
type affected struct {
	workloadKey
	pods []Pod
	// more is set while others of its pods have yet to be signalled.
	more bool
}

// affectedBy returns the workloads in a fixed order.
func affectedBy(record *Record) []affected {
	all := map[workloadKey]affected{}
	for _, p := range record.Pods {
		a := all[keyOf(&p)]
		a.workloadKey = keyOf(&p)
		if p.Stopped() {
			a.pods = append(a.pods, p)
		}
		a.more = a.more || p.How == "" && p.Gone.IsZero()
		all[a.workloadKey] = a
	}
	maps.DeleteFunc(all, func(_ workloadKey, a affected) bool { return len(a.pods) == 0 })
	return slices.SortedFunc(maps.Values(all), func(a, b affected) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name), cmp.Compare(a.kind, b.kind))
	})
}

// harm says what the workload lost, or returns "".
func (a affected) harm() string {
	var cut *Pod
	var override string
	var promised bool
	var pods []*Pod
	for _, p := range a.pods {
		pods = append(pods, &p)
		if p.GraceCut() && (cut == nil || p.GraceGiven < cut.GraceGiven) {
			cut = &p
		}
		override, promised = cmp.Or(override, p.Override()), promised || !p.PromisedUntil.IsZero()
	}
	harms := damageOf(a.workloadKey, pods).grave()
	if cut != nil {
		harms = append(harms, fmt.Sprintf("grace cut from %ds to %ds", cut.GraceAsked, cut.GraceGiven))
	}
	if override != "" {
		harms = append(harms, override)
	}
	if promised {
		harms = append(harms, "lifespan promise broken")
	}
	return strings.Join(harms, ", ")
}

func (a affected) lastSignalled() (last time.Time) {
	for _, p := range a.pods {
		last = departure.Later(last, p.Signalled)
	}
	return last
}

func (a affected) message(record *Record) string {
	var names []string
	for _, p := range a.pods {
		names = append(names, p.Name)
	}
	pods := some(names)
	why := "because of " + record.Because(a.pods[0].Cause)
	if who := record.DrainedBy(); who != "" {
		why = "by " + who
	}
	text := fmt.Sprintf("Node %s was drained %s, which stopped %s", record.Node, why, pods)
	if harm := a.harm(); harm != "" {
		text = shorten(text, maxEventText) + " (" + harm + ")"
	}
	return shorten(text, maxEventText+200)
}

// Because is the function of that name, with who asked.
func (r *Record) Because(cause departure.Source) string {
	switch {
	case cause != departure.Requested, r.Roll+r.AskedBy == "":
		return Because(cause)
	case r.Roll == "":
		return "a request by " + r.AskedBy
	case r.AskedBy == "":
		return "the roll " + r.Roll
	}
	return fmt.Sprintf("the roll %s, which %s started", r.Roll, r.AskedBy)
}

// Because puts a cause in the words that follow "because of".
func Because(cause departure.Source) string {
	switch cause {
	case departure.Spot:
		return "a spot interruption"
	case departure.Rebalance:
		return "a rebalance recommendation"
	case departure.Maintenance:
		return "scheduled maintenance"
	case departure.ASG:
		return "a decision of its autoscaling group"
	case departure.Shutdown:
		return "a shutdown of the host"
	case departure.Expiry:
		return "the end of its lifespan"
	case departure.Requested:
		return "an administrator's request"
	case departure.Sentinel:
		return "a pending reboot"
	case departure.Unhealthy:
		return "an unhealthy condition"
	case departure.Surplus:
		return "the undoing of the replacement that launched it"
	}
	return "a notice from " + string(cause)
}

func (e *entry) disrupted() (workloads []string) {
	record, _ := e.snapshot()
	for _, a := range affectedBy(&record) {
		if harm := a.harm(); harm != "" {
			workloads = append(workloads, fmt.Sprintf("%s %s/%s (%s)", a.kind, a.namespace, a.name, harm))
		}
	}
	return workloads
}

// eventWriter gives each of an entry's workloads one Event, and corrects it if more of its pods are stopped later.
type eventWriter struct {
	*entry
	// waiting holds since when a workload has had news.
	waiting map[workloadKey]time.Time

	sentMu sync.Mutex
	sent   map[workloadKey]string
	// read is when each workload was last read.
	read map[workloadKey]time.Time
}

func (w *eventWriter) withSent(do func()) {
	w.sentMu.Lock()
	defer w.sentMu.Unlock()
	do()
}

func (e *entry) keepEventsWritten(ctx context.Context) {
	w := &eventWriter{entry: e, waiting: map[workloadKey]time.Time{}, sent: map[workloadKey]string{}, read: map[workloadKey]time.Time{}}
	// The first write finds out what an earlier agent did.
	if !e.waitFor(ctx, func() bool { return e.lease.tried > 0 }) {
		return
	}
	var flushed int
	for pause := backoff.Pauses(); ctx.Err() == nil; {
		var hurried bool
		e.locked(func() {
			hurried = flushed < e.flushed || e.ended()
			flushed = e.flushed
		})
		record, version := e.snapshot()
		due, later := w.due(&record, hurried)
		failed := w.send(ctx, &record, due)
		if !later {
			e.note(func() { e.events.tried, e.events.failing = version, failed })
		}
		wait := quietFor
		if failed {
			wait = pause()
		}
		e.waitAtMost(ctx, wait, func() bool { return flushed < e.flushed })
		awaitsJob := slices.ContainsFunc(affectedBy(&record), func(a affected) bool { return !w.nextJobLook(a).IsZero() })
		if !later && !failed && !awaitsJob {
			e.waitFor(ctx, func() bool { return version < e.version })
		}
	}
}

// due returns the workloads to tell now, and whether others have to wait.
func (w *eventWriter) due(record *Record, hurried bool) (due []affected, later bool) {
	now, quiet := w.now(), !w.evicting()
	for _, a := range affectedBy(record) {
		look := w.nextJobLook(a)
		told := w.sent[a.workloadKey] == a.message(record) && (look.IsZero() || now.Before(look))
		// Nothing is left to describe of a pod with no controller, so the history alone says that it is lost.
		if told || now.Sub(a.lastSignalled()) > staleAfter || a.kind == "Pod" && !a.pods[0].Disrupted() {
			delete(w.waiting, a.workloadKey)
			continue
		}
		w.waiting[a.workloadKey] = departure.Earliest(w.waiting[a.workloadKey], now)
		if hurried || quiet && !a.more || now.Sub(w.waiting[a.workloadKey]) >= maxEventDelay {
			due = append(due, a)
		} else {
			later = true
		}
	}
	return due, later
}

// send reports whether an Event has to be tried again.
func (w *eventWriter) send(ctx context.Context, record *Record, due []affected) (failed bool) {
	var calls errgroup.Group
	calls.SetLimit(parallelEvents)
	for _, a := range due {
		calls.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
			defer cancel()
			w.readWorkload(ctx, &a)
			var told bool
			if w.withSent(func() { told = w.sent[a.workloadKey] == a.message(record) }); told {
				return nil
			}
			err := w.write(ctx, record, a)
			if err != nil && !isFinal(err) {
				return err
			}
			if err != nil {
				w.Log.Warn("cannot give a workload its Event", "workload", a.namespace+"/"+a.name, "error", err)
			}
			w.withSent(func() { w.sent[a.workloadKey] = a.message(record) })
			return nil
		})
	}
	return calls.Wait() != nil
}

// write gives the Event a fixed name, so that neither a repeated call nor a restarted agent makes a second.
func (w *eventWriter) write(ctx context.Context, record *Record, a affected) error {
	workload, err := w.lookUp(ctx, a)
	if err != nil {
		return err
	}
	at := metav1.NewTime(a.lastSignalled())
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: a.namespace, Name: objectName(workload.Name, fmt.Sprintf("%.6x", sha256.Sum256([]byte(record.ID()+workload.Kind)))),
		},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: workload.APIVersion, Kind: workload.Kind, Namespace: a.namespace, Name: workload.Name, UID: workload.UID,
		},
		Source: corev1.EventSource{Component: "nodesteward", Host: record.Node},
		Type:   corev1.EventTypeNormal, Reason: EventReason, Message: a.message(record),
		FirstTimestamp: at, LastTimestamp: at, Count: 1,
	}
	if a.harm() != "" {
		event.Type = corev1.EventTypeWarning
	}
	if w.TTL > 0 {
		event.Message += ". See: nodesteward history --workload " + a.namespace + "/" + workload.Name
	}
	events := w.API.Events(a.namespace)
	_, err = events.Create(ctx, event, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	patch, err := json.Marshal(struct {
		Type          string      `json:"type"`
		Message       string      `json:"message"`
		LastTimestamp metav1.Time `json:"lastTimestamp"`
	}{event.Type, event.Message, at})
	if err == nil {
		_, err = events.Patch(ctx, event.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

// lookUp returns the workload with its UID, which kubectl describe selects Events by. It puts what it finds in the record.
func (w *eventWriter) lookUp(ctx context.Context, a affected) (Workload, error) {
	first := a.pods[0]
	if first.Workload == (Workload{}) {
		return Workload{APIVersion: "v1", Kind: "Pod", Name: first.Name}, nil
	}
	if i := slices.IndexFunc(a.pods, func(p Pod) bool { return p.Workload.UID != "" }); i >= 0 {
		return a.pods[i].Workload, nil
	}
	set := workload.Ref{APIVersion: workload.AppsVersion, Kind: workload.ReplicaSet, Namespace: a.namespace, Name: first.Controller}
	owner, err := workload.NewReader(w.API).Of(ctx, set)
	if isFinal(err) || err == nil && owner.UID == "" {
		return first.Workload, nil // kubectl events shows it all the same
	}
	if err != nil {
		return Workload{}, err
	}
	found := storedWorkload(owner)
	w.locked(func() {
		for _, p := range w.pods {
			if keyOf(p) == a.workloadKey {
				w.editPod(p, func() { p.Workload = found })
			}
		}
	})
	return found, nil
}
