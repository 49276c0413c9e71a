package cli

import (
	"slices"
	"testing"
)

func TestWrap(t *testing.T) {
	for _, c := range []struct {
		width int
		text  string
		want  []string
	}{
		{0, "a pipe takes any length", []string{"> a pipe takes any length"}},
		{10, "one two three", []string{"> one two", "  three"}},
		{10, "exactly8", []string{"> exactly8"}},
		{10, "column     next", []string{"> column", "  next"}},
		{10, "one-very-long-word", []string{"> one-very", "  -long-wo", "  rd"}},
		{10, "a\n\x1b[2J", []string{`> a\n\x1b[`, "  2J"}},
		{2, "no room", []string{"> no room"}},
	} {
		if got := (Screen{Width: c.width}).Wrap("> ", c.text); !slices.Equal(got, c.want) {
			t.Errorf("%q in %d columns: got %q, want %q", c.text, c.width, got, c.want)
		}
	}
}
