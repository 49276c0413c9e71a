package kube

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/nodesteward/nodesteward/internal/retry"
)

const (
	// maxEventText is the API server's limit for an Event's message.
	maxEventText = 1024
	// eventPatience is how long an Event is tried, while those after it wait.
	eventPatience = 2 * time.Minute
	eventQueue    = 256
)

// Recorder creates Events in the background, in order. It drops those that come too fast.
type Recorder struct {
	events func(namespace string) Events
	source corev1.EventSource
	log    *slog.Logger
	queue  chan *corev1.Event
	limit  *rate.Limiter
}

// NewRecorder returns a Recorder that takes 100 Events at once, which a drain may need, and then one every 5 s.
func NewRecorder(events func(namespace string) Events, source corev1.EventSource, log *slog.Logger) *Recorder {
	return &Recorder{events, source, log, make(chan *corev1.Event, eventQueue), rate.NewLimiter(rate.Every(5*time.Second), 100)}
}

// Event never blocks.
func (r *Recorder) Event(about corev1.ObjectReference, eventType, reason, message string) {
	now := metav1.Now()
	event := &corev1.Event{
		// A fixed name makes it safe to send twice.
		ObjectMeta:     metav1.ObjectMeta{Namespace: cmp.Or(about.Namespace, metav1.NamespaceDefault), Name: fmt.Sprintf("nodesteward.%x.%s", now.UnixNano(), rand.String(5))},
		InvolvedObject: about, Type: eventType, Reason: reason, Message: strings.ToValidUTF8(message[:min(len(message), maxEventText)], ""),
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
		Source: r.source, ReportingController: r.source.Component, ReportingInstance: r.source.Host,
	}
	if r.limit.Allow() {
		select {
		case r.queue <- event:
		default:
		}
	}
}

// Run sends Events until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-r.queue:
			if err := r.send(ctx, event); err != nil && ctx.Err() == nil {
				r.log.Warn("cannot create an Event", "reason", event.Reason, "error", err)
			}
		}
	}
}

func (r *Recorder) send(ctx context.Context, event *corev1.Event) error {
	ctx, cancel := context.WithTimeout(ctx, eventPatience)
	defer cancel()
	return retry.Backoff{First: time.Second, Max: 10 * time.Second, Jitter: 1}.Do(ctx, func(ctx context.Context) error {
		_, err := r.events(event.Namespace).Create(ctx, event, metav1.CreateOptions{})
		switch {
		case apierrors.IsAlreadyExists(err):
			return nil
		case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err), apierrors.IsInvalid(err), apierrors.IsNotFound(err):
			return retry.Permanent(err)
		}
		return err
	})
}
