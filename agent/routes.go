package agent

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/startup"
)

const (
	// stalledAfter is three times the longest that the decision loop sleeps.
	stalledAfter = 3 * time.Minute
	maxScrapes   = 4
)

// setUpRoutes serves GET and HEAD only: nothing on the node's port changes anything.
func (a *agent) setUpRoutes() {
	a.mux.Handle("GET /metrics", promhttp.HandlerFor(a.registry, promhttp.HandlerOpts{
		ErrorHandling:       promhttp.ContinueOnError,
		ErrorLog:            slog.NewLogLogger(a.Log.Handler(), slog.LevelWarn),
		MaxRequestsInFlight: maxScrapes,
	}))
	a.mux.HandleFunc("GET /healthz", a.serveLiveness)
	a.mux.HandleFunc("GET /readyz", a.serveReadiness)
	a.mux.HandleFunc("GET /lb-health", a.serveBalancerHealth)
	a.mux.HandleFunc("GET /v1/status", a.serveStatus)
}

func answer(w http.ResponseWriter, ok bool, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if !ok {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_, _ = io.WriteString(w, text+"\n")
}

// serveLiveness asks whether the agent's loop runs, not whether what it depends on answers.
func (a *agent) serveLiveness(w http.ResponseWriter, _ *http.Request) {
	if idle := time.Since(a.drain.Status().Turned); idle > stalledAfter {
		answer(w, false, fmt.Sprintf("the decision loop has not turned for %s", idle.Round(time.Second)))
		return
	}
	answer(w, true, "ok")
}

func (a *agent) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	ready, lines := true, []string{"ready"}
	for _, check := range a.checks.list() {
		switch {
		case check.OK:
		case check.RequiredForReadiness():
			ready, lines[0] = false, "not ready"
			lines = append(lines, check.Name+": "+check.Problem)
		default:
			lines = append(lines, check.Name+" (warning): "+check.Problem)
		}
	}
	answer(w, ready, strings.Join(lines, "\n"))
}

// serveBalancerHealth fails only for a node that is leaving. An agent in trouble must not empty a balancer.
func (a *agent) serveBalancerHealth(w http.ResponseWriter, _ *http.Request) {
	if a.drain.Status().Leaving && a.DryRun == nil {
		answer(w, false, "leaving")
		return
	}
	answer(w, true, "ok")
}

// status is the body of /v1/status.
type status struct {
	Node   string           `json:"node"`
	DryRun bool             `json:"dryRun,omitempty"`
	Agent  departure.Report `json:"agent"`
	// Notices holds all that the sources show, in force or not.
	Notices   []departure.Notice `json:"notices,omitempty"`
	Departure *departure.Record  `json:"departure"`
	Past      departure.Past     `json:"history,omitzero"`
	Lifespan  *lifespanStatus    `json:"lifespan,omitempty"`
	Startup   *startup.Status    `json:"startup,omitempty"`
}

func (a *agent) serveStatus(w http.ResponseWriter, _ *http.Request) {
	s := a.drain.Status()
	w.Header().Set("Content-Type", "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(status{
		Node: a.NodeName, DryRun: a.DryRun != nil, Agent: a.report(),
		Notices: s.Announced, Departure: s.Record, Past: s.Past, Lifespan: a.lifespan.status(), Startup: a.gate.Status(),
	})
}
