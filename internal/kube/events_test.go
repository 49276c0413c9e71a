package kube

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// eventServer refuses connections until it is up.
type eventServer struct {
	Events
	up time.Time

	mu      sync.Mutex
	created []*corev1.Event
}

func (s *eventServer) Create(_ context.Context, event *corev1.Event, _ metav1.CreateOptions) (*corev1.Event, error) {
	if time.Now().Before(s.up) {
		return nil, errors.New("connection refused")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.created = append(s.created, event)
	return event, nil
}

func TestEventsOutlastAnOutageInOrderAndWithinTheirLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &eventServer{up: time.Now().Add(time.Minute)}
		r := NewRecorder(func(string) Events { return server }, corev1.EventSource{}, slog.New(slog.DiscardHandler))
		go r.Run(t.Context())
		for i := range 1000 {
			r.Event(corev1.ObjectReference{Kind: "Node"}, corev1.EventTypeNormal, strconv.Itoa(i), strings.Repeat("€", 1000))
		}
		time.Sleep(2 * time.Minute)

		server.mu.Lock()
		defer server.mu.Unlock()
		if len(server.created) != 100 {
			t.Fatalf("%d Events were created", len(server.created))
		}
		for i, event := range server.created {
			if event.Reason != strconv.Itoa(i) || event.Namespace != "default" || len(event.Message) > maxEventText || !utf8.ValidString(event.Message) {
				t.Fatalf("Event %d is %v", i, event)
			}
		}
	})
}
