// Package compatibility_test holds the product to what was released. It describes the product as lines of
// text, such as "flag run --lb-wait = duration 30s", and wants every line of the release among them.
package compatibility_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

const release = "v0.2.0"

// removed has the lines that have gone on purpose, each with the words of its upgrade step in the changelog.
var removed = map[string]string{
	"flag run --surge-on-cordon = bool":     "`--surge-on-cordon`",
	"chart-default .surge.onCordon = false": "`surge.onCordon`",
	"go agent.Config.SurgeOnCordon = bool":  "`agent.Config.SurgeOnCordon`",

	"flag history --agent-namespace = string all":    "`history` and `status` read only the Leases",
	`flag pause --namespace = string "nodesteward"`:  "`pause` and `resume` go to",
	`flag resume --namespace = string "nodesteward"`: "`pause` and `resume` go to",
}

var freeze = flag.String("freeze", "", "write this checkout's list to the file, instead of testing it")

// list holds one line for each thing that a user may depend on. A line's value, if it has one, follows " = ".
type list []string

func (l *list) add(format string, args ...any) {
	*l = append(*l, strings.TrimSuffix(strings.TrimSpace(fmt.Sprintf(format, args...)), " ="))
}

func TestNothingThatWasReleasedChanges(t *testing.T) {
	code := loadSource(t)
	today := slices.Concat(
		commands(t), agentMetrics(t), served(t, code.routePaths()), chartValues(t),
		code.exportedNames(), code.storedKeys(t), code.storedValues(), code.objectKeys(),
	)
	slices.Sort(today)
	today = slices.Compact(today)
	if *freeze != "" {
		must(t, os.WriteFile(*freeze, []byte(strings.Join(today, "\n")+"\n"), 0o644))
		return
	}

	changelog := readFile(t, "../../CHANGELOG.md")
	for _, line := range strings.Split(strings.TrimSpace(readFile(t, "testdata/"+release+".txt")), "\n") {
		if step, found := removed[line]; slices.Contains(today, line) || found && strings.Contains(changelog, step) {
			continue
		}
		name, was, _ := strings.Cut(line, " = ")
		if i := slices.IndexFunc(today, func(other string) bool { return strings.HasPrefix(other, name+" = ") }); i >= 0 {
			t.Errorf("changed since release %s: %s, but it was %s", release, today[i], was)
		} else {
			t.Errorf("removed since release %s: %s", release, line)
		}
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
