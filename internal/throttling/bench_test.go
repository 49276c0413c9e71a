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

// These trees are plain files: make bench has the real cost.

func atTwoSizes(b *testing.B, measure func(b *testing.B, pods int)) {
	for _, pods := range []int{110, 1100} {
		b.Run(fmt.Sprint(pods, " pods"), func(b *testing.B) { measure(b, pods) })
	}
}

func BenchmarkSample(b *testing.B) { atTwoSizes(b, measureSample) }
func BenchmarkScrape(b *testing.B) { atTwoSizes(b, measureScrape) }

func measureSample(b *testing.B, pods int) {
	s, monitor := newScene(b, pods)
	monitor.sample(s.pods)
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

func measureScrape(b *testing.B, pods int) {
	s, monitor := newScene(b, pods)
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
