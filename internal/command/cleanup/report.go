package cleanup

import (
	"fmt"
	"io"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodesteward/nodesteward/internal/cli"
)

// Report is what a run removed, or with DryRun would remove.
type Report struct {
	DryRun  bool    `json:"dryRun"`
	Entries []Entry `json:"entries"`
}

// Entry is the part of a report that is about one object.
type Entry struct {
	Object  string   `json:"object"`
	Removed []string `json:"removed,omitempty"`
	// Registered holds the targets that are back in their load balancers.
	Registered []string `json:"registered,omitempty"`
	// ReturnedTo is the ReplicaSet that has a surged pod back.
	ReturnedTo string   `json:"returnedTo,omitempty"`
	Notes      []string `json:"notes,omitempty"`
	Errors     []string `json:"errors,omitempty"`
}

func (e *Entry) note(format string, args ...any) {
	e.Notes = append(e.Notes, fmt.Sprintf(format, args...))
}

// fail records an error. It ignores NotFound, because a deleted object needs no cleanup.
func (e *Entry) fail(err error) {
	if err != nil && !apierrors.IsNotFound(err) {
		e.Errors = append(e.Errors, err.Error())
	}
}

func (r *Report) add(entries ...Entry) {
	for _, entry := range entries {
		if len(entry.Removed)+len(entry.Registered)+len(entry.Notes)+len(entry.Errors) > 0 {
			r.Entries = append(r.Entries, entry)
		}
	}
}

// Failed reports whether something is left that another run could remove.
func (r *Report) Failed() bool {
	return slices.ContainsFunc(r.Entries, func(e Entry) bool { return len(e.Errors) > 0 })
}

// Print writes one line for each thing removed, registered, returned, noted or failed.
func (r *Report) Print(w io.Writer) error {
	removed, registered, returned := "removed", "registered", "returned to"
	if r.DryRun {
		removed, registered, returned = "would remove", "would register", "would return to"
	}
	var text strings.Builder
	for _, entry := range r.Entries {
		lines := func(lead string, items []string) {
			for _, item := range items {
				fmt.Fprintf(&text, "%s: %s %s\n", entry.Object, lead, cli.Escape(item))
			}
		}
		lines(removed, entry.Removed)
		lines(registered, entry.Registered)
		if entry.ReturnedTo != "" {
			lines(returned, []string{entry.ReturnedTo})
		}
		lines("note:", entry.Notes)
		lines("FAILED:", entry.Errors)
	}
	if len(r.Entries) == 0 {
		text.WriteString("Nothing to clean up.\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}
