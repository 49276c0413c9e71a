package doctor

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/request"
)

func (a amounts) add(b amounts, times int64) {
	for i, n := range b {
		a[i] += n * times
	}
}

// holds ignores what is not asked for, as the scheduler does on a node that is over its limit.
func (a amounts) holds(requests amounts) bool {
	for i, n := range requests {
		if n > 0 && n > a[i] {
			return false
		}
	}
	return true
}

// room is a node, and what its pods' requests leave of its allocatable resources.
type room struct {
	node    *corev1.Node
	free    amounts
	leaving []*pod
}

// rooms is every node's room.
type rooms struct {
	all      []*room
	admitted map[*placement][]*room
}

func newRooms(s *snapshot) rooms {
	r, byName := rooms{admitted: map[*placement][]*room{}}, map[string]*room{}
	for _, n := range s.nodes {
		byName[n.Name] = &room{node: n, free: s.scheduling.amountsOf(n.Status.Allocatable)}
		r.all = append(r.all, byName[n.Name])
	}
	for _, p := range s.pods {
		on := byName[p.node]
		if on == nil {
			continue
		}
		on.free.add(p.requests, -1)
		// A surged pod's replacement has its room already, unless it is unscheduled.
		placed := p.detached && !slices.ContainsFunc(s.byWorkload[p.workload], func(p *pod) bool { return p.node == "" })
		if p.reschedules() && !s.pinned(p) && !placed {
			on.leaving = append(on.leaving, p)
		}
	}
	return r
}

// unplaced puts a node's pods, largest first, on the first other node that takes each, and returns those left over.
func (r rooms) unplaced(from *room) (left []*pod) {
	slices.SortStableFunc(from.leaving, func(a, b *pod) int { return slices.Compare(b.requests, a.requests) })
	taken := map[*pod]*room{}
	for _, p := range from.leaving {
		admitted, known := r.admitted[p.placement]
		if !known {
			admitted = filter(r.all, func(to *room) bool { return p.placement.admits(to.node) })
			r.admitted[p.placement] = admitted
		}
		if at := slices.IndexFunc(admitted, func(to *room) bool { return to != from && to.free.holds(p.requests) }); at >= 0 {
			taken[p] = admitted[at]
			admitted[at].free.add(p.requests, -1)
		} else {
			left = append(left, p)
		}
	}
	for p, to := range taken {
		to.free.add(p.requests, 1)
	}
	return left
}

// nodesWithoutRoom lets each node leave alone.
func nodesWithoutRoom(s *snapshot) []Finding {
	var found []Finding
	rooms := newRooms(s)
	for _, from := range rooms.all {
		left := rooms.unplaced(from)
		if len(left) == 0 {
			continue
		}
		var names []string
		for _, p := range left {
			names = append(names, p.namespace+"/"+p.workload.Name)
		}
		remedy := "An autoscaler may add a node, and the pods wait for it. " +
			"Otherwise add one that their selectors and tolerations admit, or lower their requests."
		if request.OrderOf(from.node, departure.Replace).First == request.LaunchFirst {
			remedy += " --replace needs no room, since it launches the new node first."
		}
		found = append(found, Finding{
			Severity: Warning, Object: objectOf("Node", from.node), pods: left,
			Problem: fmt.Sprintf("has %s that no other node has room for (%s)", cli.Count(len(left), "pod"), some(names)),
			shared:  "has pods that no other node has room for",
			Remedy:  remedy,
		})
	}
	return found
}
