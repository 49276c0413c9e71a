package fleet

import (
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/test/lab/kubefake"
)

func TestAnAgentWithAWrongClockLosesNoRecord(t *testing.T) {
	for _, ahead := range []time.Duration{8 * 24 * time.Hour, -8 * 24 * time.Hour} {
		api, server := kubefake.New(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}), time.Now().Add(-ahead)
		api.PrependReactor("create", "leases", func(action clienttesting.Action) (bool, runtime.Object, error) {
			action.(clienttesting.CreateAction).GetObject().(*lease).CreationTimestamp = metav1.NewTime(server)
			return false, nil, nil
		})
		var swept labels.Selector
		api.PrependReactor("delete-collection", "leases", func(action clienttesting.Action) (bool, runtime.Object, error) {
			swept = action.(clienttesting.DeleteCollectionAction).GetListRestrictions().Labels
			return true, nil, nil
		})
		must(t, Departed{api.Leases("system"), node.New(api, "a")}.Save(t.Context(), &departure.Record{}))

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
