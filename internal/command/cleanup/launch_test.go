package cleanup

import (
	"strings"
	"testing"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/test/lab/kubefake"
)

func TestCleanupNamesTheGroupOfALaunchWhoseNodeHasGone(t *testing.T) {
	api := kubefake.New()
	launch := departure.Launch{Token: "5b0e", Instance: "i-0abc", Group: "workers", Before: departure.GroupSize{Desired: 3}}
	if err := fleet.New(fleet.Config{Leases: api.Leases("system"), Node: "gone"}).NoteLaunch(t.Context(), launch, "i-0old"); err != nil {
		t.Fatal(err)
	}
	if text := printed(t, newCleaner(api).Run(t.Context())); !strings.Contains(text, "group workers one larger than the 3 instances") {
		t.Errorf("got:\n%s", text)
	}
}
