package agent

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/notify"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/internal/workload"
)

// reporter reports a drain in Events, metrics and notifications.
type reporter struct {
	*agent
	notifier   *notify.Notifier
	history    *history.Recorder
	notices    *prometheus.CounterVec
	departures *prometheus.CounterVec
	pods       *prometheus.CounterVec
	surges     *prometheus.CounterVec
	steps      *prometheus.HistogramVec
	surgeTimes *prometheus.HistogramVec
}

func (a *agent) newReporter(api *kube.Client) (*reporter, error) {
	metrics := promauto.With(a.registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return metrics.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	r := &reporter{
		agent:      a,
		notices:    counter("nodesteward_notices_total", "Notices seen, whether or not they led to an action.", "source"),
		departures: counter("nodesteward_departures_total", "Drains that ended.", "cause", "outcome"),
		pods:       counter("nodesteward_pods_total", "Pods evicted, deleted over their budget, or left at a deadline.", "outcome"),
		surges: counter("nodesteward_surges_total",
			"Pods whose replacement was to start before their eviction, by how that ended.", "outcome"),
		surgeTimes: metrics.NewHistogramVec(prometheus.HistogramOpts{
			Name: "nodesteward_surge_duration_seconds", Help: "How long a pod waited for its replacement.",
			Buckets: []float64{1, 5, 15, 30, 60, 120, 300, 600},
		}, []string{"outcome"}),
		steps: metrics.NewHistogramVec(prometheus.HistogramOpts{
			Name: "nodesteward_step_duration_seconds", Help: "How long each step of a drain took.",
			Buckets: []float64{0.1, 1, 5, 15, 30, 60, 120, 600, 3600},
		}, []string{"step"}),
	}
	notifications := counter("nodesteward_notifications_total", "Notifications delivered or given up.", "result")
	historyWrites := counter("nodesteward_history_writes_total", "Writes of a departure's record to its Lease.", "result")
	// increase() misses a series that first appears at 1, and most of these count to 1 at most.
	for _, source := range departure.Sources() {
		r.notices.WithLabelValues(string(source))
		for _, outcome := range departure.Outcomes() {
			r.departures.WithLabelValues(string(source), string(outcome))
		}
	}
	for _, outcome := range []string{"evicted", "overridden", "left"} {
		r.pods.WithLabelValues(outcome)
	}
	for _, outcome := range surge.Outcomes() {
		r.surges.WithLabelValues(string(outcome))
	}

	config := a.Notify
	config.Log = a.Log
	config.OnResult = countResults(notifications, "sent")
	var err error
	r.notifier, err = notify.New(config)
	if err != nil {
		return nil, err
	}
	r.history = history.NewRecorder(history.Config{
		API: api, Cache: a.node, NodeName: a.NodeName, Self: r.self(), TTL: a.HistoryTTL, GroupLabel: a.GroupLabel, Log: a.Log,
		Instance: func() departure.Instance { return a.cloud.Machine.Describe().Instance() },
		ExitCode: a.node.ExitCode, Jobs: api.Jobs,
		OnWrite: countResults(historyWrites, "stored"),
	})
	a.loop(r.notifier.Run, r.history.Run)
	return r, nil
}

// countResults returns a function that counts under the given result, or under "failed".
func countResults(counter *prometheus.CounterVec, success string) func(ok bool) {
	succeeded, failed := counter.WithLabelValues(success), counter.WithLabelValues("failed")
	return func(ok bool) {
		if ok {
			succeeded.Inc()
		} else {
			failed.Inc()
		}
	}
}

func (r *reporter) self() types.NamespacedName {
	return types.NamespacedName{Namespace: r.Namespace, Name: r.PodName}
}

func (r *reporter) Event(eventType, reason, message string) { r.event(eventType, reason, message) }

func (r *reporter) Flush(ctx context.Context) {
	r.history.Flush(ctx)
	r.notifier.Flush(ctx)
}

func (r *reporter) Decided(before, after departure.State, now time.Time) {
	if r.DryRun == nil {
		r.history.Decided(before, after, now)
	}
}

func (r *reporter) Noticed(n departure.Notice) {
	r.notices.WithLabelValues(string(n.Source)).Inc()
	r.event(corev1.EventTypeNormal, "NoticeReceived", describeNotice(n))
}

func describeNotice(n departure.Notice) string {
	text := "Notice: " + n.String()
	if !n.At.IsZero() {
		text += " at " + n.At.Format(time.RFC3339)
	}
	if n.Detail != "" {
		text += " (" + n.Detail + ")"
	}
	return text
}

func (r *reporter) Started(record *departure.Record) {
	if record.IsLeaving() {
		r.event(corev1.EventTypeNormal, "DrainStarted", fmt.Sprintf("The node is leaving, caused by %s", record.Cause))
	}
	r.notify(notify.Started, record)
}

func (r *reporter) StepEnded(step departure.Step, result departure.StepResult, took time.Duration) {
	switch result.State {
	case departure.Skipped:
		r.event(corev1.EventTypeNormal, "StepSkipped", fmt.Sprintf("%s: %s", step, result.Reason))
		return
	case departure.Failed:
		r.event(corev1.EventTypeWarning, "StepFailed", fmt.Sprintf("%s: %s", step, result.Reason))
	case departure.Done:
		r.event(corev1.EventTypeNormal, "StepDone", fmt.Sprintf("%s, in %s", step, took.Round(time.Millisecond)))
	}
	r.steps.WithLabelValues(string(step)).Observe(took.Seconds())
}

func (r *reporter) PodSignalled(signal eviction.Signal) {
	r.history.PodSignalled(signal)
	name := workload.Name(signal.Pod)
	logged := []slog.Attr{
		slog.String("pod", name), slog.String("workload", history.WorkloadOf(signal.Pod).String()),
		slog.String("graceAsked", signal.GraceAsked.String()), slog.String("graceGiven", signal.GraceGiven.String()),
	}
	if signal.HeldBy != "" {
		logged = append(logged, slog.String("heldBy", signal.HeldBy))
	}
	if !signal.PromisedUntil.IsZero() {
		logged = append(logged, slog.Time("promisedUntil", signal.PromisedUntil))
	}
	if signal.Overridden {
		r.pods.WithLabelValues("overridden").Inc()
		r.event(corev1.EventTypeWarning, "PodOverridden",
			name+" could not be evicted in time, and was deleted with a grace period", logged...)
		return
	}
	r.pods.WithLabelValues("evicted").Inc()
	r.Log.LogAttrs(context.Background(), slog.LevelInfo, "evicted a pod", logged...)
}

func (r *reporter) SurgeEnded(pod *corev1.Pod, outcome surge.Outcome, took time.Duration, why string) {
	r.history.SurgeEnded(pod, outcome, why)
	r.surges.WithLabelValues(string(outcome)).Inc()
	if took > 0 {
		r.surgeTimes.WithLabelValues(string(outcome)).Observe(took.Seconds())
	}
	if outcome == surge.Replaced || outcome == surge.Undone {
		r.Log.Info("a surge ended", "pod", workload.Name(pod), "outcome", outcome,
			"took", took.Round(time.Millisecond).String(), "detail", why)
	} else {
		r.event(corev1.EventTypeWarning, "SurgeFailed", fmt.Sprintf("%s: %s: %s", workload.Name(pod), outcome, why))
	}
}

func (r *reporter) Finished(record *departure.Record) {
	p := record.Progress
	r.departures.WithLabelValues(string(record.Cause), string(p.Outcome)).Inc()
	eventType := corev1.EventTypeWarning
	switch p.Outcome {
	case departure.Drained, departure.Cancelled:
		eventType = corev1.EventTypeNormal
	case departure.Incomplete:
		r.pods.WithLabelValues("left").Add(float64(p.PodsLeft))
	case departure.GaveUp, departure.Refused:
	}
	text := fmt.Sprintf("Outcome %s, caused by %s: %d pods evicted, %d overridden, %d left",
		p.Outcome, record.Cause, p.Evicted, p.Overridden, p.PodsLeft)
	if p.Reason != "" {
		text += "; " + p.Reason
	}
	r.event(eventType, "DrainFinished", text)
	// A drain that was cancelled while it waited was never announced.
	if p.Announced || p.Outcome != departure.Cancelled {
		r.notify(notify.Finished, record)
	}
}

func (r *reporter) notify(phase string, record *departure.Record) {
	if r.DryRun != nil {
		return
	}
	p, d := record.Progress, r.cloud.Machine.Describe()
	m := notify.Message{
		Phase: phase, Action: record.Action.String(), Cause: string(record.Cause), Deadline: record.Deadline,
		Outcome: string(p.Outcome), Reason: p.Reason, Evicted: p.Evicted, Overridden: p.Overridden, PodsLeft: p.PodsLeft,
		Hurt:     r.history.Disrupted(record),
		NodeName: r.NodeName, IsManaged: true, StartTime: record.Started, EndTime: record.Deadline,
		InstanceID: d.ID, InstanceType: d.Type, InstanceLifeCycle: d.PurchaseOption, AccountId: d.Account,
		AvailabilityZone: d.Zone, Region: d.Region, AutoScalingGroupName: d.Group,
		LocalIP: d.PrivateIP, LocalHostname: d.LocalHostname, PublicIP: d.PublicIP, PublicHostname: d.PublicHostname,
	}
	if i := slices.IndexFunc(record.Notices, func(n departure.Notice) bool { return n.Source == record.Cause }); i >= 0 {
		n := record.Notices[i]
		m.EventID, m.State, m.Description = n.ID, n.Kind, describeNotice(n)
		if !n.At.IsZero() {
			m.StartTime = n.At
		}
	}
	if n := r.node.Node(); n != nil {
		m.NodeLabels, m.ProviderID = n.Labels, n.Spec.ProviderID
	}
	pods, _ := r.node.Pods()
	for _, pod := range pods {
		if _, leaves := eviction.Classify(pod, r.self()); leaves {
			m.Pods = append(m.Pods, pod.Name)
		}
	}
	slices.Sort(m.Pods)
	r.notifier.Send(m)
}
