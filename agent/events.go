package agent

import (
	"context"
	"fmt"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// maxEventText is the API server's limit for an Event's message.
const maxEventText = 1024

func (a *agent) setUpEvents(api *kube.Client) {
	// By default an object gets 25 Events and then one in 5 minutes, which is too few for a drain.
	broadcaster := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{
		BurstSize: 100, QPS: 0.1, MaxEvents: 20, LRUCacheSize: 256,
	}))
	a.events = broadcaster.NewRecorder(api.Scheme(), corev1.EventSource{Component: "nodesteward", Host: a.NodeName})
	if a.DryRun == nil {
		broadcaster.StartRecordingToSink(eventSink{api})
	}
	a.loop(func(ctx context.Context) {
		<-ctx.Done()
		broadcaster.Shutdown()
	})
}

// event puts a message in the log and on the Node. It never blocks.
func (a *agent) event(eventType, reason, message string, logged ...slog.Attr) {
	level := slog.LevelInfo
	if eventType == corev1.EventTypeWarning {
		level = slog.LevelWarn
	}
	a.Log.LogAttrs(context.Background(), level, reason, append([]slog.Attr{slog.String("detail", message)}, logged...)...)

	// The kubelet gives the name as the UID, and kubectl describe looks for that.
	ref := &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: a.NodeName, UID: types.UID(a.NodeName)}
	a.events.Event(ref, eventType, reason, fmt.Sprintf("%.*s", maxEventText, message))
}

// eventSink is a record.EventSink, whose calls take no context.
type eventSink struct{ api *kube.Client }

func (s eventSink) Create(e *corev1.Event) (*corev1.Event, error) {
	return s.api.Events(e.Namespace).Create(context.Background(), e, metav1.CreateOptions{})
}

func (s eventSink) Update(e *corev1.Event) (*corev1.Event, error) {
	return s.api.Events(e.Namespace).Update(context.Background(), e, metav1.UpdateOptions{})
}

func (s eventSink) Patch(e *corev1.Event, patch []byte) (*corev1.Event, error) {
	return s.api.Events(e.Namespace).Patch(context.Background(), e.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
}
