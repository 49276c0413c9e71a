package agent

import (
	"context"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// recorders are apart, so that Events about pods cannot use up the allowance that a drain needs.
type recorders struct{ node, pods *kube.Recorder }

func (a *agent) setUpEvents(api *kube.Client) {
	source := corev1.EventSource{Component: "nodesteward", Host: a.NodeName}
	a.events = recorders{kube.NewRecorder(api.Events, source, a.Log), kube.NewRecorder(api.Events, source, a.Log)}
	if a.DryRun == nil {
		a.loop(a.events.node.Run, a.events.pods.Run)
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
	a.events.node.Event(corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: a.NodeName, UID: types.UID(a.NodeName)}, eventType, reason, message)
}

// Event puts a message on a pod.
func (r recorders) Event(pod *corev1.Pod, eventType, reason, message string) {
	r.pods.Event(corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}, eventType, reason, message)
}
