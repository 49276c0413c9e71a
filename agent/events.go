package agent

import (
	"context"
	"fmt"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
)

// maxEventText is the API server's limit for an Event's message.
const maxEventText = 1024

func (a *agent) setUpEvents(core corev1client.CoreV1Interface) {
	// By default an object gets 25 Events and then one in 5 minutes, which would cut a drain's story short.
	broadcaster := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{
		BurstSize: 100, QPS: 0.1, MaxEvents: 20, LRUCacheSize: 256,
	}))
	a.events = broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "nodesteward", Host: a.NodeName})
	if a.DryRun == nil {
		broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: core.Events("")})
	}
	a.loop(func(ctx context.Context) {
		<-ctx.Done()
		broadcaster.Shutdown()
	})
}

// event puts a message in the log and on the Node. It never blocks.
func (a *agent) event(eventType, reason, message string) {
	level := slog.LevelInfo
	if eventType == corev1.EventTypeWarning {
		level = slog.LevelWarn
	}
	a.Log.Log(context.Background(), level, reason, "detail", message)

	// The kubelet gives the name as the UID, and kubectl describe looks for that.
	ref := &corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: a.NodeName, UID: types.UID(a.NodeName)}
	a.events.Event(ref, eventType, reason, fmt.Sprintf("%.*s", maxEventText, message))
}
