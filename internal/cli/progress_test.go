package cli

import (
	"slices"
	"strings"
	"testing"
)

func TestANarrowTerminalStillShowsWhatAPodWaitsFor(t *testing.T) {
	long := Line{Text: "  shop/web-69866fff47-zx9vb: its replacement web-69866fff47-59flj is in ImagePullBackOff"}
	if rows := fit([]Line{long}, 60); len(rows) != 2 || !strings.HasSuffix(rows[1], "ImagePullBackOff") {
		t.Errorf("got %q", rows)
	}
	rows := fit(slices.Repeat([]Line{long}, 20), 60)
	if len(rows) != 23 || slices.ContainsFunc(rows, func(row string) bool { return len(row) >= 60 }) {
		t.Errorf("got %q", rows)
	}
}

func TestLongLinesBreakBetweenWords(t *testing.T) {
	for text, want := range map[string][]string{
		"node-a waiting for its replacement": {"node-a waiting for ", "      its replacement"},
		"  a-name-that-has-no-space-in-it":   {"  a-name-that-has-no-", "      space-in-it"},
	} {
		if got := fit([]Line{{Text: text}}, 22); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
