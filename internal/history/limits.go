package history

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
)

const (
	// MaxDrains bounds the number of drains' records, and MaxBrief that of the others.
	MaxDrains = 4096
	MaxBrief  = 2048
	// A hash puts each record in one of the shards, and each shard has its share of those bounds.
	// An agent that adds a record so has to list only a small part of the history.
	shards = 64
)

// shard is the records of one class that are counted together.
type shard struct{ namespace, class, number string }

func shardOf(lease *coordinationv1.Lease) shard {
	return shard{lease.Namespace, lease.Labels[Label], lease.Labels[shardLabel]}
}

func (s shard) limit() int {
	if s.class == classDrain {
		return MaxDrains / shards
	}
	return MaxBrief / shards
}

// trim deletes every expired record, and the oldest that are over the limit of the shard to which a Lease was added.
// It goes by the API server's clock, so that an agent whose own is ahead cannot delete the history.
func trim(ctx context.Context, leases kube.Leases, added *coordinationv1.Lease) error {
	// Version 0 is served from the API server's cache, so a wave of departures does not read every Lease from etcd.
	selected := func(format string, args ...any) metav1.ListOptions {
		return metav1.ListOptions{LabelSelector: fmt.Sprintf(format, args...), ResourceVersion: "0"}
	}
	err := leases.DeleteCollection(ctx, metav1.DeleteOptions{}, selected("%s<%d", ExpiresLabel, max(added.CreationTimestamp.Unix(), 0)))
	if err != nil {
		return err
	}
	s := shardOf(added)
	list, err := leases.List(ctx, selected("%s=%s,%s=%s", Label, s.class, shardLabel, s.number))
	if err != nil || len(list.Items) <= s.limit() {
		return err
	}
	slices.SortFunc(list.Items, func(a, b coordinationv1.Lease) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	var excess []string
	for _, lease := range list.Items[s.limit():] {
		excess = append(excess, lease.Labels[idLabel])
	}
	return leases.DeleteCollection(ctx, metav1.DeleteOptions{}, selected("%s in (%s)", idLabel, strings.Join(excess, ",")))
}

// Expired reports whether a record's time is over. Its Lease stays until another record is added.
func Expired(lease *coordinationv1.Lease, now time.Time) bool {
	seconds, err := strconv.ParseInt(cmp.Or(lease.Labels[ExpiresLabel], lease.Labels[departure.KeepUntilLabel]), 10, 64)
	return err == nil && seconds < now.Unix()
}

// Fullness works out, from all unexpired Leases, whether the bounds may have cost records. Its zero value is ready.
type Fullness struct{ shards map[shard]shardContent }

type shardContent struct {
	records int
	oldest  time.Time
}

// Add counts a Lease.
func (f *Fullness) Add(lease *coordinationv1.Lease) {
	if f.shards == nil {
		f.shards = map[shard]shardContent{}
	}
	s := shardOf(lease)
	f.shards[s] = shardContent{f.shards[s].records + 1, departure.Earliest(f.shards[s].oldest, lease.CreationTimestamp.Time)}
}

// WholeSince returns the times before which drains, and brief records, may have been deleted to make room. Zero means that none was.
func (f *Fullness) WholeSince() (drains, brief time.Time) {
	for s, content := range f.shards {
		switch {
		case content.records < s.limit():
		case s.class == classDrain:
			drains = departure.Later(drains, content.oldest)
		default:
			brief = departure.Later(brief, content.oldest)
		}
	}
	return drains.UTC(), brief.UTC()
}
