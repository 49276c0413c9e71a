package gce

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab/cloudfake"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

var t0 = time.Date(2031, 3, 4, 10, 0, 0, 0, time.UTC)

// unreadNode is the watch of an agent that has just started.
type unreadNode struct{ watch }

type watch = cloud.Node

func (unreadNode) Node() *corev1.Node { return nil }

func start(t *testing.T) (*cloudfake.GCE, cloud.Metadata) {
	server := cloudfake.NewGCE(t)
	return server, New(Config{MetadataURL: server.URL, BootID: "boot"}, unreadNode{}).Machine.Metadata
}

func TestAReadWaitsForAChangeAndMissesNone(t *testing.T) {
	server, metadata := start(t)
	read := metadata.Sources()[0].Read
	if reading, err := read(t.Context()); err != nil || len(reading.Notices) > 0 {
		t.Fatalf("the first read gives %+v, %v", reading, err)
	}
	// The value changes between two requests. Without last_etag, the second would wait for another change.
	server.Set(cloudfake.PreemptedPath, "TRUE")
	ctx, cancel := context.WithTimeout(t.Context(), longPoll-time.Second)
	defer cancel()
	if reading, err := read(ctx); err != nil || len(reading.Notices) != 1 || reading.Notices[0].ID != "preempted-boot" {
		t.Fatalf("the second read gives %+v, %v", reading, err)
	}
	ctx, cancel = context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if reading, err := read(ctx); err == nil {
		t.Errorf("the third read did not wait, and gives %+v", reading)
	}
}

func TestUpcomingMaintenance(t *testing.T) {
	server, metadata := start(t)
	read := metadata.Sources()[2].Read
	reply := func(fault imdsfake.Fault) func() { return func() { server.Fail(cloudfake.UpcomingPath, fault) } }
	for _, step := range []struct {
		what   string
		change func()
		want   time.Time
		fails  bool
	}{
		{what: "no notification yet", change: func() {}},
		{what: "no such key", change: reply(cloudfake.HTML(http.StatusNotFound))},
		{what: "a window", change: func() { server.Heal(); server.SetUpcoming(t0) }, want: t0},
		{what: "an error page", change: reply(cloudfake.HTML(http.StatusServiceUnavailable)), fails: true},
		{what: "an empty reply", change: reply(cloudfake.Reply(http.StatusOK, "")), fails: true},
		{what: "no time", change: reply(cloudfake.Reply(http.StatusOK, `{"type":"SCHEDULED"}`)), fails: true},
		{what: "a server that has forgotten", change: reply(cloudfake.Reply(http.StatusServiceUnavailable, `{"error":"try again later"}`)), want: t0},
		{what: "a cancellation", change: reply(cloudfake.Reply(http.StatusOK, "NONE\n"))},
		{what: "the API's spelling", change: reply(cloudfake.Reply(http.StatusOK, `{"windowStartTime":"2031-03-04T10:00:00Z"}`)), want: t0},
		{what: "a VM that migrates", change: func() { server.Set(cloudfake.OnHostMaintenancePath, "MIGRATE") }},
	} {
		step.change()
		reading, err := read(t.Context())
		var got time.Time
		for _, n := range reading.Notices {
			got = n.At
		}
		if !got.Equal(step.want) || errors.As(err, new(cloud.ReadError)) != step.fails {
			t.Errorf("%s: got %+v and the error %v", step.what, reading, err)
		}
	}
}

func TestAVMThatIsNotPreemptibleIsOnDemand(t *testing.T) {
	server, metadata := start(t)
	server.Set(cloudfake.PreemptiblePath, "FALSE")
	if details, err := metadata.Details(t.Context()); details.PurchaseOption != cloud.OnDemand || err != nil {
		t.Errorf("got %+v, %v", details, err)
	}
}

func TestABadReplyIsNoIdentity(t *testing.T) {
	server, metadata := start(t)
	for cause, fault := range map[string]imdsfake.Fault{
		"malformed": cloudfake.HTML(http.StatusOK), "denied": cloudfake.HTML(http.StatusNotFound), "oversized": imdsfake.Endless(),
		"status": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, cloudfake.PreemptedPath, http.StatusFound)
		},
	} {
		server.Fail(cloudfake.IDPath, fault)
		_, err := metadata.Identity(t.Context())
		if failure, _ := errors.AsType[cloud.ReadError](err); failure.Cause != cause {
			t.Errorf("got %v with the cause %q, want %q", err, failure.Cause, cause)
		}
	}
}

// FuzzGCEReplies checks that only the documented words withdraw a notice, and that each notice means something and can be stored.
func FuzzGCEReplies(f *testing.F) {
	for _, seed := range []string{"TRUE", "", migrates, shutsDown, `{"window_start_time":"2024-06-12T16:00:00+00:00"}`, `{"windowStartTime":"9999-12-31T23:59:59-23:00"}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		m := &metadata{boot: "boot"}
		for _, parse := range []func(string) (departure.Reading, error){
			m.parsePreempted, m.parseEvent, func(text string) (departure.Reading, error) { return parseUpcoming([]byte(text)) },
		} {
			reading, err := parse(body)
			if err == nil && len(reading.Notices) == 0 && body != "FALSE" && body != "NONE" && body != `"NONE"` {
				t.Error("it withdraws the notices")
			}
			for _, n := range reading.Notices {
				if _, err := json.Marshal(n); err != nil || (Config{}).terms(n).Impact == departure.NoImpact {
					t.Errorf("accepted %+v (%v)", n, err)
				}
			}
		}
	})
}
