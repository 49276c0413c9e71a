package status

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const watchInterval = 2 * time.Second

// Watch shows the result of a query until it is stopped. It outlasts an API server that is down, and says so meanwhile.
type Watch struct {
	Source
	Query       Query
	Format      cli.Format
	Out, ErrOut io.Writer
}

// Run redraws a terminal. Elsewhere it writes what has changed. It returns when ctx ends.
func (w Watch) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	w.Nodes = follow(ctx, w.Nodes, w.Query)
	if w.Format == cli.Text && cli.TerminalWidth(w.Out) > 0 {
		return cli.Redraw(ctx, w.Out, watchInterval, w.frame)
	}

	write := (&changes{query: w.Query}).write
	if w.Format == cli.JSON {
		write = new(documents).write
	}
	var said []string
	for more := true; more; more = wake.Sleep(ctx, watchInterval) {
		fleet, notes, ok := w.read(ctx)
		if ctx.Err() != nil {
			break
		}
		for _, note := range notes {
			if !slices.Contains(said, note) {
				_ = cli.PrintLines(w.ErrOut, cli.Screen{}.Wrap("nodesteward: ", note))
			}
		}
		said = notes
		if ok {
			if err := write(w.Out, fleet); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w Watch) read(ctx context.Context) (fleet Fleet, notes []string, ok bool) {
	fleet, err := Read(ctx, w.Source, w.Query, time.Now())
	if err != nil {
		return fleet, []string{err.Error() + "; trying again"}, false
	}
	notes = fleet.Notes()
	if w.Query.Name != "" && len(fleet.Nodes) == 0 {
		notes = append(notes, "the Node "+w.Query.Name+" is gone")
	}
	return fleet, notes, true
}

func (w Watch) frame(ctx context.Context, screen cli.Screen) []string {
	fleet, notes, ok := w.read(ctx)
	lines := []string{time.Now().Format(time.TimeOnly) + " (q quits)"}
	for _, note := range notes {
		lines = append(lines, screen.Wrap("", note)...)
	}
	if !ok {
		return lines
	}
	if screen.Height > 0 {
		screen.Height = max(1, screen.Height-len(lines))
	}
	return append(lines, fleet.Lines(w.Query, screen)...)
}

// documents writes the fleet as one line of JSON each time that it has changed.
type documents struct{ last []byte }

func (d *documents) write(w io.Writer, fleet Fleet) error {
	timeless := fleet
	timeless.Time = time.Time{}
	text, err := json.Marshal(timeless)
	if err != nil || bytes.Equal(text, d.last) {
		return err
	}
	d.last = text
	return json.NewEncoder(w).Encode(fleet)
}

// changes writes the table once, and then a line for each node or pause that has changed.
type changes struct {
	query Query
	// start is the one time at which all facts are compared, so that a countdown is no change.
	start time.Time
	last  map[string]string
}

func (c *changes) write(w io.Writer, fleet Fleet) error {
	first := c.last == nil
	if first {
		c.start = fleet.Time
	}
	before, now, worded := c.last, fleet.facts(c.start), fleet.facts(fleet.Time)
	c.last = now
	if first {
		return cli.PrintLines(w, fleet.Lines(c.query, cli.Screen{}))
	}
	// What could not be read has not changed.
	for subject, fact := range before {
		if subject == pauseFact && fleet.PauseUnknown != "" ||
			strings.HasPrefix(fact, string(Deleted)) && fleet.Incomplete != "" && now[subject] == "" {
			now[subject] = fact
		}
	}
	var lines []string
	subjects := maps.Clone(before)
	maps.Copy(subjects, now)
	for _, subject := range slices.Sorted(maps.Keys(subjects)) {
		if before[subject] != now[subject] {
			lines = append(lines,
				cli.Escape(fleet.Time.Format(time.TimeOnly)+"  "+subject+"  "+cmp.Or(worded[subject], "no longer listed")))
		}
	}
	return cli.PrintLines(w, lines)
}

// pauseFact and wrongFact are no node's name, since those are in lower case.
const pauseFact, wrongFact = "Fleet", "Wrong"

// isOfNodesOrPause finds what has a line of its own already.
func isOfNodesOrPause(wrong string) bool {
	return wrong == paused || strings.HasSuffix(wrong, withProblem)
}

// facts has one line of text for each node's name, and one for the pauses.
func (f Fleet) facts(now time.Time) map[string]string {
	var pauses []string
	for _, pause := range f.Pauses {
		pauses = append(pauses, describePause(pause, now))
	}
	facts := map[string]string{pauseFact: cmp.Or(strings.Join(pauses, "; "), "not paused")}
	if wrong := slices.DeleteFunc(slices.Clone(f.Wrong), isOfNodesOrPause); len(wrong) > 0 {
		facts[wrongFact] = strings.Join(wrong, ", ")
	}
	// Of several nodes with one name, the first is the one that exists, or else the latest.
	for _, n := range slices.Backward(f.Nodes) {
		facts[n.Name] = joined(n.stateAndProblems(), n.notice(), n.progress(now))
	}
	return facts
}
