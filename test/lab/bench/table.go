package bench

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// The columns.
const (
	ours     = "nodesteward"
	nth      = "NTH"
	nthTuned = "NTH, tuned"
	kubectl  = "kubectl drain"
	// kubectlWithOurs has the agent and the webhook, and without has another tool alone.
	kubectlWithOurs = "kubectl drain with nodesteward"
	without         = "Without nodesteward"
	bare            = "A bare client"
	cadvisor        = "cAdvisor"
	cadvisorTuned   = "cAdvisor, tuned"
)

// measure is a kind of row. They are printed in this order.
type measure int

const (
	shortSingle measure = iota
	shortSingleBudget
	shortThreeBudget
	shortInRoll
	shortUnderOthers
	handoverTime
	evictionTime
	burstTime
	webhookMemory
	patchTime
	surgeRequests
	surgeMemory
	cordonTime
	signalTime
	drainRequests
	budgetSignals
	idleRequests
	cpuUse
	memoryUse
	scrapeTime
)

func (m measure) String() string {
	return [...]string{
		"Time below the replica count: 1 replica", "Time below the replica count: 1 replica, `minAvailable: 1`",
		"Time below the replica count: 3 replicas, `minAvailable: 2`",
		"Time below the replica count: a roll of a full pool of 3",
		"Time below the replica count, and nodes bought", "Replacement ready to the old pod's SIGTERM, at the slowest",
		"An eviction that the webhook allows: median", "Evictions at once, all put off: the slowest answer", "The webhook's resident memory",
		"Notice to the last surge patch", "API requests a pod in that surge", "Peak resident memory in that surge",
		"Notice to cordon: median (slowest)", "Notice to the last pod signalled", "API requests a pod in that drain",
		"Budget-blocked pods signalled before the deadline", "API requests when idle, watches aside",
		"CPU, scraped every 15 s", "Resident memory (of which anonymous)", "One scrape",
	}[m]
}

type row struct {
	measure         measure
	pods, gcThreads int
	// detail follows the measure's name.
	detail string
}

func (r row) String() string {
	text := r.measure.String()
	if r.detail != "" {
		text += ": " + r.detail
	}
	if r.pods > 0 {
		text += fmt.Sprintf(", %d pods", r.pods)
	}
	if r.gcThreads > 0 {
		text += fmt.Sprintf(", %d GC threads", r.gcThreads)
	}
	return text
}

// Table holds the figures.
type Table struct {
	mu    sync.Mutex
	cells map[row]map[string]string // by column
}

func (t *Table) set(r row, column, format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.cells == nil {
		t.cells = map[row]map[string]string{}
	}
	if t.cells[r] == nil {
		t.cells[r] = map[string]string{}
	}
	t.cells[r][column] = fmt.Sprintf(format, args...)
}

// Markdown returns the table, with the columns that have a figure.
func (t *Table) Markdown() string {
	rows := slices.SortedFunc(maps.Keys(t.cells), func(a, b row) int {
		return cmp.Or(cmp.Compare(a.measure, b.measure), cmp.Compare(a.pods, b.pods), cmp.Compare(a.gcThreads, b.gcThreads), cmp.Compare(a.detail, b.detail))
	})
	if len(rows) == 0 {
		return ""
	}
	columns := slices.DeleteFunc([]string{ours, nth, nthTuned, kubectl, kubectlWithOurs, without, bare, cadvisor, cadvisorTuned}, func(column string) bool {
		return !slices.ContainsFunc(rows, func(r row) bool { return t.cells[r][column] != "" })
	})
	text := "| Work | " + strings.Join(columns, " | ") + " |\n|---|" + strings.Repeat("--:|", len(columns)) + "\n"
	for _, r := range rows {
		text += "| " + r.String() + " |"
		for _, column := range columns {
			text += " " + cmp.Or(t.cells[r][column], "-") + " |"
		}
		text += "\n"
	}
	return text
}

func duration(d time.Duration) string {
	if d < time.Second {
		return fmt.Sprintf("%d ms", d.Round(time.Millisecond).Milliseconds())
	}
	return fmt.Sprintf("%.2f s", d.Seconds())
}
