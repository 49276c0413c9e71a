package aws

import (
	"testing"

	"github.com/nodesteward/nodesteward/internal/departure"
)

func TestTermsTranslateEC2sWords(t *testing.T) {
	for _, test := range []struct {
		source departure.Source
		kind   string
		want   departure.Terms
	}{
		{departure.Spot, "terminate", departure.Terms{Impact: departure.Terminates, Warning: SpotWarning}},
		{departure.Spot, "stop", departure.Terms{Impact: departure.Stops, Warning: SpotWarning}},
		{departure.Spot, "hibernate", departure.Terms{Impact: departure.Suspends}},
		{departure.Maintenance, "system-reboot", departure.Terms{Impact: departure.Stops}},
		{departure.Maintenance, "instance-retirement", departure.Terms{Impact: departure.Stops}},
		{departure.Maintenance, "system-maintenance", departure.Terms{Impact: departure.Stops}},
		{departure.ASG, "Terminated", departure.Terms{Impact: departure.Terminates}},
		{departure.ASG, "Warmed:Terminated", departure.Terms{Impact: departure.Terminates}},
		{departure.ASG, "Warmed:Stopped", departure.Terms{Impact: departure.Stops}},
		{departure.ASG, "Standby", departure.Terms{Impact: departure.SetsAside}},
		{departure.ASG, "Detached", departure.Terms{Impact: departure.NoImpact}},
	} {
		if got := Terms(departure.Notice{Source: test.source, Kind: test.kind}); got != test.want {
			t.Errorf("%s %s: got %+v, want %+v", test.source, test.kind, got, test.want)
		}
	}
}

func TestInstanceID(t *testing.T) {
	for providerID, want := range map[string]string{
		"aws:///us-east-1a/i-0abc": "i-0abc", "aws:////i-0abc": "i-0abc", "i-0abc": "i-0abc", "": "", "k3s://i-am-a-host": "", "kind://docker/kind/node": "",
	} {
		if got := InstanceID(providerID); got != want {
			t.Errorf("%q: got %q", providerID, got)
		}
	}
}
