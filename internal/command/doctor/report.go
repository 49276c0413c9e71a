package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Severity says whether a finding fails the examination.
type Severity string

const (
	// Serious is a node without a working agent, or something that blocks a drain or keeps pods from returning.
	Serious Severity = "serious"
	// Warning is a cost of a departure that its owner may well accept.
	Warning Severity = "warning"
)

// Object names what a finding is about.
type Object struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (o Object) String() string {
	if o.Namespace == "" {
		return o.Kind + " " + o.Name
	}
	return o.Kind + " " + o.Namespace + "/" + o.Name
}

func (o Object) compare(p Object) int {
	return cmp.Or(cmp.Compare(o.Namespace, p.Namespace), cmp.Compare(o.Kind, p.Kind), cmp.Compare(o.Name, p.Name))
}

// Finding is one fault of one object.
type Finding struct {
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	Object   Object   `json:"object"`
	Problem  string   `json:"problem"`
	Remedy   string   `json:"remedy"`

	// pods are those that the fault would hurt. They tie it to nodes.
	pods []*pod
	// shared is Problem without what differs from node to node. IDs in a cause after a colon need not be taken out.
	shared string
}

// Status is how a check ended.
type Status string

// A check that could not run is never Passed.
const (
	Passed  Status = "passed"
	Found   Status = "found"
	NotRun  Status = "not-run"
	Skipped Status = "skipped"
)

// Result is how one check ended, and for NotRun and Skipped, why.
type Result struct {
	Name     string `json:"name"`
	Question string `json:"question"`
	Status   Status `json:"status"`
	Reason   string `json:"reason,omitempty"`
}

// Report holds the findings, the worst first, and a result for every check.
type Report struct {
	Findings []Finding `json:"findings"`
	Checks   []Result  `json:"checks"`
	// Faults is Findings again, with those merged that several nodes share.
	Faults []Fault `json:"faults"`
	// Accepted has the findings that an annotation has taken out of those.
	Accepted []Finding `json:"accepted,omitempty"`
}

func newReport() Report { return Report{Findings: []Finding{}, Faults: []Fault{}} }

func (r Report) count(severity Severity) int {
	n := 0
	for _, f := range r.Faults {
		if f.Severity == severity {
			n++
		}
	}
	return n
}

func (r Report) withStatus(status Status) []Result {
	return slices.DeleteFunc(slices.Clone(r.Checks), func(c Result) bool { return c.Status != status })
}

const someShown = 3

// some lists the first few distinct names, and counts the rest.
func some(names []string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) <= someShown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:someShown], ", "), len(names)-someShown)
}
