// Package cloudfake stands in for the metadata services of Azure and Compute Engine, with replies in the shapes that they document.
package cloudfake

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/nodesteward/nodesteward/internal/wake"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

// server is what both stand-ins have: a port on loopback, faults, and a count of requests.
type server struct {
	// URL is the value for --imds-endpoint.
	URL string

	changed  wake.Signal
	mu       sync.Mutex
	faults   map[string]imdsfake.Fault
	requests map[string]int
}

// listen serves until the test ends.
func (s *server) listen(t testing.TB, answer http.HandlerFunc) {
	s.faults, s.requests = map[string]imdsfake.Fault{}, map[string]int{}
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.requests[r.URL.Path]++
		s.requests[imdsfake.AnyPath]++
		s.mu.Unlock()
		if !s.failed(w, r) {
			answer(w, r)
		}
	}))
	s.URL = web.URL
	t.Cleanup(func() {
		_ = web.Config.Close() // ends the requests that are held, for which Close would wait
		web.Close()
	})
}

// failed lets a fault answer, if the path has one.
func (s *server) failed(w http.ResponseWriter, r *http.Request) bool {
	s.mu.Lock()
	fault := s.faults[r.URL.Path]
	if fault == nil {
		fault = s.faults[imdsfake.AnyPath]
	}
	s.mu.Unlock()
	if fault != nil {
		fault(w, r)
	}
	return fault != nil
}

// change applies an edit under the lock, and wakes the long polls.
func (s *server) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	s.changed.Fire()
}

// Fail puts a fault on a path, or on imdsfake.AnyPath, until Heal.
func (s *server) Fail(path string, fault imdsfake.Fault) { s.change(func() { s.faults[path] = fault }) }

// Heal removes every fault.
func (s *server) Heal() { s.change(func() { clear(s.faults) }) }

// Requests counts the requests for a path so far, failed ones too.
func (s *server) Requests(path string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests[path]
}

// Reply answers with a status code and a body.
func Reply(code int, body string) imdsfake.Fault {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	}
}

// HTML answers with an error page, as a proxy or a server under maintenance does.
func HTML(code int) imdsfake.Fault {
	return Reply(code, "<!DOCTYPE html>\n<html lang=en><title>Error</title><p>The service is unavailable. \x1b[31mTry again later.</html>")
}
