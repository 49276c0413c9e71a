package top

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodesteward/nodesteward/cgroup"
	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/test/lab/hostfake"
)

func sampleReport() *cgroup.Report {
	cpu := func(throttled float64) *cgroup.CPU {
		return &cgroup.CPU{LimitCores: new(0.5), UsedCores: new(0.44), ThrottledRatio: &throttled, ActiveRatio: new(1.0)}
	}
	return &cgroup.Report{Time: time.Date(2026, 1, 1, 12, 0, 0, 0, time.Local), Pods: []cgroup.PodReport{
		{Namespace: "shop", Name: "api", Containers: []cgroup.ContainerReport{
			{Name: "sandboxed"},
			{Name: "server", CPU: cpu(1), Verdict: cgroup.Throttled, Remedy: "raise the limit"},
		}},
		{Namespace: "shop", Name: "cart-7d9f8c6b5-x2x4z", SidecarImbalance: true, Containers: []cgroup.ContainerReport{
			{Name: "envoy", CPU: &cgroup.CPU{UsedCores: new(12.0)}, Verdict: cgroup.OK},
			{Name: "app", CPU: cpu(0.6), GC: &cgroup.GC{CPURatio: new(0.8)}, Verdict: cgroup.GCDominated, Remedy: "raise the heap"},
		}},
	}}
}

func TestTableIsWorstFirst(t *testing.T) {
	want := `12:00:00  here  containers: 4, gc-dominated: 1, throttled: 1

CONTAINER                          CPU  LIMIT  THROTTLED  ACTIVE  GC          VERDICT
shop/cart-7d9f8c6b5-x2x4z/app     440m   500m   60% ███░░   100%   80% ████░  gc-dominated
  ↳ raise the heap. A sidecar runs free beside it.
shop/api/server                   440m   500m  100% █████   100%     -        throttled
  ↳ raise the limit
shop/cart-7d9f8c6b5-x2x4z/envoy   12.0      -     -            -     -        ok
shop/api/sandboxed                   -      -     -            -     -        unobserved`
	if diff := cmp.Diff(want, strings.Join(screen{width: 90}.table("here", sampleReport()), "\n")); diff != "" {
		t.Error(diff)
	}
}

func TestTableFitsAndStaysText(t *testing.T) {
	const hostile = "\x1b]0;title\a\x1b[2J\u009b\r\n\u202e\xff"
	report := sampleReport()
	report.GCUnavailable, report.CapsHit, report.ReadErrors, report.FirstError = hostile, []string{hostile}, 1, hostile
	report.Pods[0].Name = hostile + strings.Repeat("x", 300)
	report.Pods[0].Containers[0].Verdict = hostile
	report.Pods[0].Containers[1].Remedy = hostile + strings.Repeat("y", 100)
	report.Pods[0].Containers[1].CPU.ThrottledRatio = new(-3.0)
	for _, s := range []screen{{width: 64, height: 10}, {width: 80, height: 24}, {width: 200, height: 50}} {
		lines := s.table(hostile, report)
		if len(lines) > s.height {
			t.Errorf("%d lines on %+v", len(lines), s)
		}
		for _, line := range lines {
			if cli.Escape(line) != line || len([]rune(line)) > s.width+1 {
				t.Errorf("on %+v: %q", s, line)
			}
		}
	}
}

func TestNamesComeBeforeBars(t *testing.T) {
	if table := strings.Join(screen{width: 86}.table("here", sampleReport()), "\n"); strings.ContainsAny(table, "…█") {
		t.Error(table)
	}
}

func TestAgentErrorsNameTheCause(t *testing.T) {
	for cause, handler := range map[string]http.HandlerFunc{
		"503 Service Unavailable: no sample yet": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "no sample yet", http.StatusServiceUnavailable)
		},
		"not an agent's report of": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html>")) },
		"not an agent's report":    func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("{}")) },
	} {
		server := httptest.NewServer(handler)
		source, err := Agent("user:secret@" + server.Listener.Addr().String())
		if err == nil {
			_, err = source.Read(t.Context())
		}
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, cause)
		}
		server.Close()
	}
	if _, err := Agent("ftp://127.0.0.1"); err == nil {
		t.Error("accepted ftp")
	}
}

func TestOnceMeasuresThisMachineForOneInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, logs, id := hostfake.New(t, hostfake.V2), t.TempDir(), hostfake.ID("app")
		app := host.Cgroup("/kubepods/pod0a1b2c3d/"+id, 0.5)
		host.Cgroup("/kubepods/pod0a1b2c3d/"+hostfake.ID("pause"), 0)
		host.Write(logs+"/cart-1_shop_my-app-"+id+".log", "")
		time.AfterFunc(time.Second, func() { app.Run(2*time.Second, hostfake.Load{Active: 1, Throttled: 1}) })

		var out strings.Builder
		source := Machine(cgroup.NewSampler(host.CgroupRoot, "", cgroup.DefaultThresholds()), false, logs)
		if err := Run(t.Context(), source, Options{Interval: 2 * time.Second, Once: true, Format: cli.JSON}, &out); err != nil {
			t.Fatal(err)
		}
		var report cgroup.Report
		if err := json.Unmarshal([]byte(out.String()), &report); err != nil {
			t.Fatal(err)
		}
		if got := rows(&report); len(got) != 1 || got[0].name != "shop/cart-1/my-app" || got[0].Verdict != cgroup.Throttled {
			t.Errorf("got %s", &out)
		}
	})
}
