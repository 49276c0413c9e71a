package kube

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"
)

// startingFor is how long after an outage a 403 counts as part of it.
const startingFor = 10 * time.Second

var errStarting = errors.New("the API server refuses the call, but it has only just come back and may not have read its roles yet")

// restartAware keeps the 403s of an API server that is starting from counting as refusals, which nobody tries again.
// Such a server takes requests before its RBAC cache is full.
type restartAware struct {
	next http.RoundTripper

	mu   sync.Mutex
	down bool
	back time.Time
}

func (r *restartAware) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.down = r.down || !errors.Is(request.Context().Err(), context.Canceled)
		return nil, err
	}
	if r.down {
		r.down, r.back = false, time.Now()
	}
	if response.StatusCode == http.StatusForbidden && time.Since(r.back) < startingFor {
		_ = response.Body.Close()
		return nil, errStarting
	}
	return response, nil
}

// WrappedRoundTripper lets client-go reach the transport below.
func (r *restartAware) WrappedRoundTripper() http.RoundTripper { return r.next }
