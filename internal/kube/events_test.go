package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// eventServer fails until it is up: with outage, or else by refusing connections.
type eventServer struct {
	Events
	up     time.Time
	outage error

	mu      sync.Mutex
	created []*corev1.Event
	dropped map[DropReason]int
}

func (s *eventServer) record(t *testing.T) *Recorder {
	s.dropped = map[DropReason]int{}
	r := NewRecorder(RecorderConfig{
		Events: func(string) Events { return s },
		Log:    slog.New(slog.DiscardHandler),
		Dropped: func(why DropReason) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.dropped[why]++
		},
	})
	r.Start(t.Context())
	return r
}

// expect compares what is stored, each as "message xCount", and what was dropped.
func (s *eventServer) expect(t *testing.T, stored []string, dropped map[DropReason]int) {
	t.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	var got []string
	for _, event := range s.created {
		got = append(got, fmt.Sprintf("%s x%d", event.Message, event.Count))
	}
	if !slices.Equal(got, stored) || !maps.Equal(s.dropped, dropped) {
		t.Errorf("stored %q and dropped %v, want %q and %v", got, s.dropped, stored, dropped)
	}
}

func (s *eventServer) Patch(
	_ context.Context, name string, _ types.PatchType, patch []byte, _ metav1.PatchOptions, _ ...string,
) (*corev1.Event, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, event := range s.created {
		if event.Name == name {
			return event, json.Unmarshal(patch, event)
		}
	}
	return nil, apierrors.NewNotFound(corev1.Resource("events"), name)
}

func (s *eventServer) Create(_ context.Context, event *corev1.Event, _ metav1.CreateOptions) (*corev1.Event, error) {
	if time.Now().Before(s.up) {
		return nil, cmp.Or(s.outage, errors.New("connection refused"))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.created = append(s.created, event)
	return event, nil
}

func TestEventsOutlastAnOutageInOrderAndWithinTheirLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &eventServer{up: time.Now().Add(time.Minute)}
		r := server.record(t)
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
			if event.Reason != strconv.Itoa(i) || event.Namespace != "default" ||
				len(event.Message) > maxEventText || !utf8.ValidString(event.Message) {
				t.Fatalf("Event %d is %v", i, event)
			}
		}
	})
}

func warn(r *Recorder, message string) {
	r.Event(corev1.ObjectReference{Kind: "Node", Name: "node"}, corev1.EventTypeWarning, "EvictionRefused", message)
	time.Sleep(time.Millisecond) // an Event is named for its time
}

func TestRepeatedEventsFold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &eventServer{}
		r := server.record(t)
		for _, message := range []string{"a", "b", "a", "a"} {
			warn(r, message)
		}
		server.expect(t, []string{"a x3", "b x1"}, nil)

		server.mu.Lock()
		server.created = nil // they have expired
		server.mu.Unlock()
		warn(r, "a")
		server.expect(t, []string{"a x4"}, nil)
	})
}

func TestABurstOfOneReasonKeepsEachMessageAndCountsTheExcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &eventServer{}
		r := server.record(t)
		var want []string
		for i := range eventBurst + 7 {
			warn(r, strconv.Itoa(i))
			want = append(want, fmt.Sprintf("%d x1", i))
		}
		server.expect(t, want[:eventBurst], map[DropReason]int{DroppedRate: 7})
	})
}

func TestAnEventThatTheServerDoesNotTakeIsRetriedOrCounted(t *testing.T) {
	events, lost := corev1.Resource("events"), map[DropReason]int{DroppedAPI: 1}
	for name, test := range map[string]struct {
		outage  error
		lasts   time.Duration
		stored  []string
		dropped map[DropReason]int
	}{
		"briefly overloaded": {apierrors.NewServiceUnavailable("busy"), time.Minute, []string{"a x1"}, nil},
		"down for too long":  {nil, eventPatience + time.Second, nil, lost},
		"forbidden":          {apierrors.NewForbidden(events, "", errors.New("no rule")), time.Second, nil, lost},
		"sent twice":         {apierrors.NewAlreadyExists(events, ""), time.Second, nil, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := &eventServer{up: time.Now().Add(test.lasts), outage: test.outage}
				warn(server.record(t), "a")
				time.Sleep(time.Hour)
				server.expect(t, test.stored, test.dropped)
			})
		})
	}
}

func TestEveryEventOfALongOutageIsStoredOrCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const sent = 2000 // more than client-go's queue holds
		server := &eventServer{up: time.Now().Add(sent * eventInterval)}
		r := server.record(t)
		for i := range sent {
			warn(r, strconv.Itoa(i))
			time.Sleep(eventInterval)
		}
		time.Sleep(time.Hour)

		server.mu.Lock()
		defer server.mu.Unlock()
		if len(server.created) == 0 || len(server.created)+server.dropped[DroppedQueue]+server.dropped[DroppedAPI] != sent {
			t.Errorf("of %d Events, %d were stored and %v dropped", sent, len(server.created), server.dropped)
		}
	})
}
