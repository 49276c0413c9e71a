package bench

import (
	"testing"
	"time"
)

func TestMarkdown(t *testing.T) {
	var table Table
	table.set(row{measure: scrapeTime, pods: 110, gcThreads: 2000}, cadvisor, "%s", duration(1234*time.Millisecond))
	table.set(row{measure: scrapeTime, pods: 110}, ours, "%s", duration(median([]time.Duration{9e6, 1e6, 2e6, 4e6})))
	table.set(row{measure: cordonTime}, ours, "%s", duration(median([]time.Duration{9e6, 1e6, 2e6})))
	const want = `| Work | nodesteward | cAdvisor |
|---|--:|--:|
| Notice to cordon: median (slowest) | 2 ms | - |
| One scrape, 110 pods | 3 ms | - |
| One scrape, 110 pods, 2000 GC threads | - | 1.23 s |
`
	if got := table.Markdown(); got != want {
		t.Errorf("got:\n%s", got)
	}
}
