package throttling

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"
)

// MetricsHandler serves the metrics of a registry and of a monitor, which is nil when sampling is off.
//
// A node has thousands of container series. promhttp would build, check and sort an object for each, so for
// the usual request, text with gzip, they are written straight from the report. promhttp answers any other,
// and any that comes while one is being written.
func MetricsHandler(others prometheus.Gatherer, m *Monitor, options promhttp.HandlerOpts) http.Handler {
	if m == nil {
		return promhttp.HandlerFor(others, options)
	}
	own := prometheus.NewRegistry()
	own.MustRegister(m.Collector())
	zipper, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
	return &scrapeHandler{
		others: others, monitor: m, families: families(), log: options.ErrorLog,
		general: promhttp.HandlerFor(prometheus.Gatherers{others, own}, options),
		zipper:  zipper, text: bufio.NewWriter(zipper),
	}
}

type scrapeHandler struct {
	others   prometheus.Gatherer
	monitor  *Monitor
	families []family
	log      promhttp.Logger
	general  http.Handler

	// mu guards the two writers. A compressor takes over 1 MiB, and a sync.Pool would drop it between scrapes.
	mu     sync.Mutex
	zipper *gzip.Writer
	text   *bufio.Writer
}

func (h *scrapeHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	format := expfmt.NegotiateAccept(r.Header, expfmt.DefaultAcceptedFormats()...)
	usual := format.FormatType() == expfmt.TypeTextPlain && r.Header.Get("Accept-Encoding") == "gzip" && r.URL.RawQuery == ""
	if !usual || !h.mu.TryLock() {
		h.general.ServeHTTP(w, r)
		return
	}
	defer h.mu.Unlock()
	gathered, err := h.others.Gather()
	if err != nil && h.log != nil {
		h.log.Println("error gathering metrics:", err)
	}
	w.Header().Set("Content-Type", string(format))
	w.Header().Set("Content-Encoding", "gzip")
	w.Header()["Vary"] = []string{"Accept", "Accept-Encoding"}
	h.zipper.Reset(w)
	h.text.Reset(h.zipper)
	// A write fails only if the client has gone.
	for _, f := range gathered {
		_, _ = expfmt.MetricFamilyToText(h.text, f)
	}
	out := h.monitor.newSink()
	for _, f := range h.families {
		writeFamily(h.text, out, f)
	}
	_ = h.text.Flush()
	_ = h.zipper.Close()
}

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// writeFamily writes a family as expfmt does: with its labels sorted by name, and not at all if it has no series.
func writeFamily(w *bufio.Writer, out *sink, f family) {
	var order []int
	for _, name := range slices.Sorted(slices.Values(f.labels)) {
		order = append(order, slices.Index(f.labels, name))
	}
	kind, started := "gauge", false
	if f.isCounter() {
		kind = "counter"
	}
	line := make([]byte, 0, 256)
	out.take(f, func(value float64, labels []string) {
		if !started {
			started = true
			fmt.Fprintf(w, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", f.name, f.help, kind)
		}
		line = append(line[:0], f.name...)
		separator := byte('{')
		for _, i := range order {
			line = append(append(append(line, separator), f.labels[i]...), `="`...)
			line = append(append(line, labelEscaper.Replace(validText(labels[i]))...), '"')
			separator = ','
		}
		if len(order) > 0 {
			line = append(line, '}')
		}
		line = append(strconv.AppendFloat(append(line, ' '), value, 'g', -1, 64), '\n')
		_, _ = w.Write(line) // Flush reports a failure
	})
}
