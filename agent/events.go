package agent

import (
	"context"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// recorders are apart, so that Events about pods cannot use up the allowance that a drain needs.
type recorders struct{ node, pods *kube.Recorder }

func (a *agent) setUpEvents(api *kube.Client) {
	dropped := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "nodesteward_events_dropped_total",
		Help: "Events that were dropped, because they came too fast (rate), too many were waiting (queue) or the API server failed (api).",
	}, []string{"reason"})
	a.registry.MustRegister(dropped)
	for _, why := range kube.DropReasons {
		dropped.WithLabelValues(string(why)) // a counter that begins at 1 shows no increase
	}
	config := kube.RecorderConfig{
		Events:  api.Events,
		Source:  corev1.EventSource{Component: "nodesteward", Host: a.NodeName},
		Dropped: func(why kube.DropReason) { dropped.WithLabelValues(string(why)).Inc() },
		Log:     a.Log,
	}
	a.events = recorders{kube.NewRecorder(config), kube.NewRecorder(config)}
}

// startEvents comes before the loops, any of which may have an Event at once.
func (a *agent) startEvents(ctx context.Context) {
	if a.DryRun == nil {
		a.events.node.Start(ctx)
		a.events.pods.Start(ctx)
	}
}

// event puts a message in the log and on the Node. It never blocks.
func (a *agent) event(eventType, reason, message string, logged ...slog.Attr) {
	level := slog.LevelInfo
	if eventType == corev1.EventTypeWarning {
		level = slog.LevelWarn
	}
	a.Log.LogAttrs(context.Background(), level, reason, append([]slog.Attr{slog.String("detail", message)}, logged...)...)

	// The kubelet gives the name as the UID, and kubectl describe looks for that.
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: a.NodeName, UID: types.UID(a.NodeName)}
	a.events.node.Event(about, eventType, reason, message)
}

// Event puts a message on a pod.
func (r recorders) Event(pod *corev1.Pod, eventType, reason, message string) {
	about := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	r.pods.Event(about, eventType, reason, message)
}
