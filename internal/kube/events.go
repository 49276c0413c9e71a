package kube

import (
	"context"
	"log/slog"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/nodesteward/nodesteward/internal/retry"
)

const (
	// maxEventText is the API server's limit for an Event's message.
	maxEventText = 1024
	// A drain may need eventBurst Events at once. After those, one is taken every eventInterval.
	eventBurst    = 100
	eventInterval = 5 * time.Second
	// eventPatience is how long an Event is tried, while those after it wait.
	eventPatience = 2 * time.Minute
	// eventQueue must stay below the 1,000 at which client-go drops Events without a word.
	eventQueue = 256
)

// DropReason says why an Event did not reach the API server.
type DropReason string

const (
	DroppedRate  DropReason = "rate"
	DroppedQueue DropReason = "queue"
	DroppedAPI   DropReason = "api"
)

// DropReasons lists them all.
var DropReasons = []DropReason{DroppedRate, DroppedQueue, DroppedAPI}

// RecorderConfig is what a Recorder needs. Every field is required.
type RecorderConfig struct {
	Events  func(namespace string) Events
	Source  corev1.EventSource
	Dropped func(DropReason)
	Log     *slog.Logger
}

// Recorder sends Events in order through client-go's recorder, which folds a repeat into the count of the first.
// client-go does not say what it drops, so the limits are applied here, where each drop can be counted.
type Recorder struct {
	config   RecorderConfig
	limit    *rate.Limiter
	waiting  atomic.Int32
	recorder record.EventRecorder
}

// NewRecorder returns a Recorder that ignores Events until it is started.
func NewRecorder(config RecorderConfig) *Recorder {
	return &Recorder{config: config, limit: rate.NewLimiter(rate.Every(eventInterval), eventBurst)}
}

// Start sends Events in the background until ctx ends. It must not run at the same time as Event.
func (r *Recorder) Start(ctx context.Context) {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{
		LRUCacheSize: eventQueue,
		// The spam filter would end a drain's story after 25 Events.
		BurstSize: math.MaxInt32,
		// The aggregator would keep only the last message of a reason, though each names another pod.
		KeyFunc: func(event *corev1.Event) (group, member string) { return event.Message, event.Message },
	}))
	broadcaster.StartRecordingToSink(eventSink{r, ctx})
	r.recorder = broadcaster.NewRecorder(nil, r.config.Source) // a reference needs no scheme
}

// Event never blocks.
func (r *Recorder) Event(about corev1.ObjectReference, eventType, reason, message string) {
	switch {
	case r.recorder == nil:
	case r.waiting.Load() >= eventQueue:
		r.config.Dropped(DroppedQueue)
	case !r.limit.Allow():
		r.config.Dropped(DroppedRate)
	default:
		r.waiting.Add(1)
		r.recorder.Event(&about, eventType, reason, strings.ToValidUTF8(message[:min(len(message), maxEventText)], ""))
	}
}

// eventSink retries by itself, because client-go gives up at once on an API server that is overloaded.
type eventSink struct {
	*Recorder
	ctx context.Context // record.EventSink's methods take none
}

func (s eventSink) Create(event *corev1.Event) (*corev1.Event, error) {
	stored, err := s.send(func(ctx context.Context) (*corev1.Event, error) {
		return s.config.Events(event.Namespace).Create(ctx, event, metav1.CreateOptions{})
	})
	if apierrors.IsAlreadyExists(err) {
		return s.finish(event, event, nil) // an earlier try arrived
	}
	return s.finish(event, stored, err)
}

func (s eventSink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	stored, err := s.send(func(ctx context.Context) (*corev1.Event, error) {
		return s.config.Events(event.Namespace).Patch(ctx, event.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	})
	if apierrors.IsNotFound(err) {
		// The first has expired. client-go calls Create next, if the error is not wrapped.
		return nil, apierrors.NewNotFound(corev1.Resource("events"), event.Name)
	}
	return s.finish(event, stored, err)
}

// Update is part of record.EventSink, though client-go never calls it.
func (s eventSink) Update(event *corev1.Event) (*corev1.Event, error) {
	return s.config.Events(event.Namespace).Update(s.ctx, event, metav1.UpdateOptions{})
}

func (s eventSink) send(call func(context.Context) (*corev1.Event, error)) (stored *corev1.Event, err error) {
	ctx, cancel := context.WithTimeout(s.ctx, eventPatience)
	defer cancel()
	err = retry.Backoff{First: time.Second, Max: 10 * time.Second, Jitter: 1}.Do(ctx, func(ctx context.Context) (err error) {
		stored, err = call(ctx)
		switch apierrors.ReasonForError(err) {
		case metav1.StatusReasonAlreadyExists, metav1.StatusReasonNotFound, metav1.StatusReasonInvalid,
			metav1.StatusReasonForbidden, metav1.StatusReasonUnauthorized:
			return retry.Permanent(err)
		}
		return err
	})
	return stored, err
}

// finish takes an Event out of the queue. Its error is a StatusError, the kind that client-go does not retry.
func (s eventSink) finish(event, stored *corev1.Event, err error) (*corev1.Event, error) {
	s.waiting.Add(-1)
	if err == nil {
		return stored, nil
	}
	if s.ctx.Err() == nil {
		s.config.Dropped(DroppedAPI)
		s.config.Log.Warn("cannot create an Event", "reason", event.Reason, "error", err)
	}
	return nil, apierrors.NewInternalError(err)
}
