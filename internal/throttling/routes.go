package throttling

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/nodesteward/nodesteward/cgroup"
)

// Routes adds the routes of a monitor, which is nil when sampling is off.
func Routes(mux *http.ServeMux, m *Monitor) {
	mux.HandleFunc("GET /v1/containers", m.serveReport)
	mux.HandleFunc("GET /v1/pressure/{namespace}/{pod}", m.servePressure)
}

func (m *Monitor) serveReport(w http.ResponseWriter, _ *http.Request) {
	if m == nil {
		http.Error(w, "this agent samples no containers: its --cgroup-root is empty", http.StatusNotFound)
		return
	}
	report := m.current()
	if report == nil {
		reason := "no sample yet"
		if err := m.err(); err != nil {
			reason = err.Error()
		}
		http.Error(w, reason, http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(report) // fails only if the client has gone
}

// servePressure answers 503 only if a recent sample shows back pressure. If it cannot tell, it answers 200 with the reason.
func (m *Monitor) servePressure(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	var report *cgroup.Report
	if m != nil {
		report = m.current()
	}
	if report == nil {
		fmt.Fprintln(w, "unknown: there is no recent sample")
		return
	}
	namespace, name := r.PathValue("namespace"), r.PathValue("pod")
	i, found := slices.BinarySearchFunc(report.Pods, name, func(pod cgroup.PodReport, name string) int {
		return cmp.Or(strings.Compare(pod.Namespace, namespace), strings.Compare(pod.Name, name))
	})
	switch {
	case !found:
		fmt.Fprintln(w, "unknown: no such pod runs on this node")
	case report.Pods[i].BackPressure:
		http.Error(w, string(cgroup.GCDominated), http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, "ok")
	}
}
