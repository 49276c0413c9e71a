package fleet

import (
	"strconv"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab/kubefake"
)

func TestAnAgentWithAWrongClockLosesNoRecord(t *testing.T) {
	for _, ahead := range []time.Duration{8 * 24 * time.Hour, -8 * 24 * time.Hour} {
		api, server := kubefake.New(), time.Now().Add(-ahead)
		api.PrependReactor("create", "leases", func(action clienttesting.Action) (bool, runtime.Object, error) {
			action.(clienttesting.CreateAction).GetObject().(*lease).CreationTimestamp = metav1.NewTime(server)
			return false, nil, nil
		})
		var swept labels.Selector
		api.PrependReactor("delete-collection", "leases", func(action clienttesting.Action) (bool, runtime.Object, error) {
			swept = action.(clienttesting.DeleteCollectionAction).GetListRestrictions().Labels
			return true, nil, nil
		})
		record := metav1.ObjectMeta{Name: "departed-a", Labels: labels.Set{departure.KeepUntilLabel: keepUntil(time.Now())}}
		must(t, Departed{Leases: api.Leases("system")}.create(t.Context(), &lease{ObjectMeta: record}))

		until := func(d time.Duration) labels.Set {
			return labels.Set{departure.KeepUntilLabel: strconv.FormatInt(server.Add(d).Unix(), 10)}
		}
		own, err := api.Leases("system").Get(t.Context(), "departed-a", metav1.GetOptions{})
		must(t, err)
		if swept.Matches(until(time.Hour)) || !swept.Matches(until(-time.Hour)) || !labels.Equals(own.Labels, until(keepFor)) {
			t.Errorf("a clock that is %s ahead deletes %s, and labels its own record %s", ahead, swept, own.Labels)
		}
	}
}
