//go:build integration && storm

package integration

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
)

// stormReport counts the agents' requests from the start of the roll. The audit log lacks those that found no API server.
func stormReport(g *stormGroup, spot []*lab.Node, started, noticed, ended time.Time) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	// On a machine with far more load than cores, a wait that runs out says little about the agent.
	load, err := os.ReadFile("/proc/loadavg")
	must(g.t, err)
	fmt.Fprintf(table, "the storm took %.0f s; the load averages are %v on %d cores; the notices came at %s\n\n",
		ended.Sub(started).Seconds(), strings.Fields(string(load))[:3], runtime.NumCPU(), noticed.Format(time.RFC3339Nano))

	var all []lab.Request
	fmt.Fprintln(table, "NODE\tLEFT ON\tPODS\tSURGED\tLAST SIGNAL\tREQUESTS")
	for _, node := range g.nodes {
		requests := slices.DeleteFunc(g.requests(node), func(r lab.Request) bool { return r.At.Before(started) || r.At.After(ended) })
		if all = append(all, requests...); g.end(node).IsZero() {
			continue
		}
		cause, surged, last := "roll", 0, started
		if slices.Contains(spot, node) {
			cause = "spot"
		}
		for _, run := range node.Runs() {
			if surge.IsMarked(run.Pod) {
				surged++
			}
			if run.Signalled.After(last) {
				last = run.Signalled
			}
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%+.0f s\t%d\n", node.Name, cause, len(node.Runs()), surged, last.Sub(noticed).Seconds(), len(requests))
	}
	slices.SortFunc(all, func(a, b lab.Request) int { return a.At.Compare(b.At) })

	second, ten := stormBusiest(all, time.Second), stormBusiest(all, 10*time.Second)
	fmt.Fprintf(table, "\nREQUESTS\tBUSIEST 1 S\tBUSIEST 10 S\tWHOLE STORM\nfrom\t%+.1f s\t%+.1f s\t%+.1f s\nall\t%d\t%d\t%d\n",
		second[0].At.Sub(noticed).Seconds(), ten[0].At.Sub(noticed).Seconds(), started.Sub(noticed).Seconds(), len(second), len(ten), len(all))
	inSecond, inTen, inAll := stormByKind(second), stormByKind(ten), stormByKind(all)
	for _, kind := range slices.SortedFunc(maps.Keys(inAll), func(a, b string) int { return cmp.Or(inAll[b]-inAll[a], strings.Compare(a, b)) }) {
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\n", kind, inSecond[kind], inTen[kind], inAll[kind])
	}
	must(g.t, table.Flush())
	return text.String()
}

// stormBusiest returns the most requests that arrived within one period, wherever it starts. They must be in order.
func stormBusiest(requests []lab.Request, period time.Duration) (busiest []lab.Request) {
	first := 0
	for last, request := range requests {
		for request.At.Sub(requests[first].At) >= period {
			first++
		}
		if last+1-first > len(busiest) {
			busiest = requests[first : last+1]
		}
	}
	return busiest
}

func stormByKind(requests []lab.Request) map[string]int {
	counts := map[string]int{}
	for _, request := range requests {
		counts[request.Verb+" "+request.Resource]++
	}
	return counts
}
