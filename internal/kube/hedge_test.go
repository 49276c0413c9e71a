package kube

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodesteward/nodesteward/internal/wake"
)

// slowServer echoes each request after the next of its delays.
type slowServer struct {
	delays   []time.Duration
	requests atomic.Int32
}

func (s *slowServer) RoundTrip(r *http.Request) (*http.Response, error) {
	if !wake.Sleep(r.Context(), s.delays[s.requests.Add(1)-1]) {
		return nil, r.Context().Err()
	}
	return &http.Response{Body: r.Body}, nil
}

func TestHedgeTakesTheFirstAnswer(t *testing.T) {
	for name, test := range map[string]struct {
		query  string
		delays []time.Duration
		want   time.Duration
	}{
		"a quick call is sent once":      {"", []time.Duration{time.Second}, time.Second},
		"a slow call is not hung up on":  {"", []time.Duration{30 * time.Second, 30 * time.Second}, 30 * time.Second},
		"a lost call is sent again":      {"", []time.Duration{time.Hour, time.Second}, HedgeAfter + time.Second},
		"a watch is never opened double": {"?watch=true", []time.Duration{time.Minute}, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, start := &slowServer{delays: test.delays}, time.Now()
				request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://api.invalid/"+test.query, strings.NewReader("body"))
				response, err := Hedge(server).RoundTrip(request)
				if err != nil {
					t.Fatal(err)
				}
				defer response.Body.Close()
				body, _ := io.ReadAll(response.Body)
				if string(body) != "body" || time.Since(start) != test.want || int(server.requests.Load()) != len(test.delays) {
					t.Errorf("got %q after %s and %d requests", body, time.Since(start), server.requests.Load())
				}
			})
		})
	}
}
