package agent

import (
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"github.com/nodesteward/nodesteward/test/lab/manual"
)

// A Desc gives its parts only as text.
var descText = regexp.MustCompile(`fqName: "(nodesteward_\w+)", help: ("(?:[^"\\]|\\.)*").*variableLabels: \{(.*)\}\}`)

func TestManualListsEveryMetric(t *testing.T) {
	const nowhere = "http://127.0.0.1:1" // no loop runs, so nothing dials it
	config := Config{NodeName: "node", Cluster: &rest.Config{Host: nowhere}, MetadataURL: nowhere, Log: slog.New(slog.DiscardHandler)}
	config.Containers.CgroupRoot, config.Containers.Interval = t.TempDir(), time.Second
	a, err := newAgent(config)
	if err != nil {
		t.Fatal(err)
	}
	descs := make(chan *prometheus.Desc)
	go func() {
		defer close(descs)
		a.registry.Describe(descs)
	}()

	var rows []string
	for desc := range descs {
		if match := descText.FindStringSubmatch(desc.String()); match != nil {
			help, _ := strconv.Unquote(match[2])
			rows = append(rows, fmt.Sprintf("| `%s` | %s | %s |\n", match[1], strings.ReplaceAll(match[3], ",", ", "), manual.Cell(help)))
		}
	}
	slices.Sort(rows)
	manual.Check(t, "../docs/metrics.md", "\n| Metric | Labels | Meaning |\n|---|---|---|\n"+strings.Join(rows, ""))
}
