package cli

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestBusyShowsOnlyWhatIsSlow(t *testing.T) {
	for takes, want := range map[time.Duration]string{
		1900 * time.Millisecond: "",
		3500 * time.Millisecond: "|Reading, for 2 s|Reading, for 3 s|",
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			done := busy(&out, "Reading")
			time.Sleep(takes)
			if done(); strings.ReplaceAll(out.String(), "\r\x1b[K", "|") != want {
				t.Errorf("after %s it has shown %q", takes, out.String())
			}
		})
	}
}
