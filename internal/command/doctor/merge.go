package doctor

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// Fault is a finding as a person counts it: one object's, or the same one on many nodes.
type Fault struct {
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	Objects  []Object `json:"objects"`
	// Groups are the node groups that the Objects belong to.
	Groups []string `json:"groups,omitempty"`
	// Problem is that of the first object. The others' may differ in names and numbers.
	Problem string `json:"problem"`
	Remedy  string `json:"remedy"`

	// varies is set if they do.
	varies bool
	// pods counts those that it would hurt.
	pods int
}

var word = regexp.MustCompile(`[\w.-]+`)

// withoutIdentifiers blanks what makes one cause, after the colon, read differently on each node:
// the node's name, and each word with a digit, such as an instance ID, an address or a request ID.
func (f Finding) withoutIdentifiers() string {
	fault, cause, _ := strings.Cut(cmp.Or(f.shared, f.Problem), ": ")
	return fault + ": " + word.ReplaceAllStringFunc(cause, func(word string) string {
		if word == f.Object.Name || strings.ContainsAny(word, "0123456789") {
			return ""
		}
		return word
	})
}

// merge makes one fault of the findings of a check that say the same about several Nodes. It keeps their order.
func merge(findings []Finding, groupOf map[string]string) (faults []Fault) {
	type key struct {
		severity        Severity
		problem, remedy string
	}
	seen := map[key]int{}
	for _, f := range findings {
		at, group := len(faults), ""
		if f.Object.Kind == "Node" {
			k := key{f.Severity, f.withoutIdentifiers(), f.Remedy}
			if _, known := seen[k]; !known {
				seen[k] = at
			}
			at, group = seen[k], groupOf[f.Object.Name]
		}
		if at == len(faults) {
			faults = append(faults, Fault{Check: f.Check, Severity: f.Severity, Problem: f.Problem, Remedy: f.Remedy})
		}
		fault := &faults[at]
		fault.Objects, fault.varies = append(fault.Objects, f.Object), fault.varies || f.Problem != fault.Problem
		fault.pods += len(f.pods)
		if group != "" && !slices.Contains(fault.Groups, group) {
			fault.Groups = append(fault.Groups, group)
		}
	}
	return faults
}
