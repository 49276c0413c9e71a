package demo

import (
	"testing"

	"github.com/nodesteward/nodesteward/test/lab"
)

func TestOnlyTheServiceWithSurgeOffMayAndMustLoseRequests(t *testing.T) {
	one := make([]lab.Reply, 1)
	whole, lossy := Requests{Served: one}, Requests{Served: one, Failed: one}
	for name, c := range map[string]struct {
		on, off, ingress Requests
		passes           bool
	}{
		"as promised":           {whole, lossy, whole, true},
		"surge loses one":       {lossy, lossy, whole, false},
		"surge off loses none":  {whole, whole, whole, false},
		"the ingress loses one": {whole, lossy, lossy, false},
		"nothing was sent":      {Requests{}, lossy, whole, false},
		"surge off never works": {whole, Requests{Failed: one}, whole, false},
	} {
		timeline := Timeline{Requests: map[string]Requests{surgeOn: c.on, surgeOff: c.off, ingress: c.ingress}}
		if err := timeline.check(); (err == nil) != c.passes {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
