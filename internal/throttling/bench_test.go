package throttling

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// These are for profiles. Their trees are plain files: make bench has the real cost.

func BenchmarkSample(b *testing.B) {
	s, monitor := newScene(b, 110)
	for b.Loop() {
		b.StopTimer()
		for _, app := range s.apps {
			app.Usage += time.Second
			s.Write(s.File(app.Path, "cpu.stat"), fmt.Sprintf("usage_usec %d\nnr_periods 9\n", app.Usage.Microseconds()))
		}
		b.StartTimer()
		monitor.sample(s.pods)
	}
}

func BenchmarkScrape(b *testing.B) {
	s, monitor := newScene(b, 110)
	monitor.sample(s.pods)
	monitor.sample(s.pods)
	registry := prometheus.NewRegistry()
	registry.MustRegister(monitor.Collector())
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	request := httptest.NewRequest(http.MethodGet, "/metrics", nil)
	request.Header.Set("Accept-Encoding", "gzip")
	for b.Loop() {
		handler.ServeHTTP(httptest.NewRecorder(), request)
	}
}
