package cgroupfs

import (
	"regexp"
	"strings"

	"github.com/nodesteward/nodesteward/internal/host/kernfile"
)

// maxCgroups is how many cgroups one search looks at.
const maxCgroups = 20_000

var (
	// pod<UID> under the cgroupfs driver; [kubelet-]kubepods[-<QoS>]-pod<UID with _>.slice under systemd's.
	podPattern = regexp.MustCompile(`^(?:.*kubepods.*-)?pod([0-9a-f][0-9a-f_-]{7,})(?:\.slice)?$`)
	// CRI-O's monitor, crio-conmon-<ID>, has the container's ID too, and does not match.
	containerPattern = regexp.MustCompile(`^(?:cri-containerd-|crio-|docker-)?([0-9a-f]{64})(?:\.scope)?$`)
)

// Layout says where the pods and containers are.
type Layout struct {
	Pods       map[string]string   // cgroup by pod UID
	Containers map[string]Location // by container ID
	Limited    []string            // other cgroups that have a CPU quota, if asked for
	Capped     bool                // the search stopped at maxCgroups
}

// Location is a container's place in the tree.
type Location struct {
	Cgroup string
	PodUID string
	// OutsidePod is set when the kubelet and the runtime use different cgroup drivers, which leaves
	// the container outside its pod's cgroup.
	OutsidePod bool
}

func parsePod(name string) (uid string, ok bool) {
	match := podPattern.FindStringSubmatch(name)
	if match == nil {
		return "", false
	}
	return strings.ReplaceAll(match[1], "_", "-"), true
}

func parseContainer(name string) (id string, ok bool) {
	match := containerPattern.FindStringSubmatch(name)
	if match == nil {
		return "", false
	}
	return match[1], true
}

// parseOutsidePod reads <pod's slice>:<runtime>:<ID>.
func parseOutsidePod(name string) (uid, id string, ok bool) {
	parts := strings.Split(name, ":")
	if len(parts) != 3 {
		return "", "", false
	}
	uid, isPod := parsePod(parts[0])
	id, isContainer := parseContainer(parts[1] + "-" + parts[2])
	return uid, id, isPod && isContainer
}

// Search walks the tree for pods and containers, and with limited also for other cgroups with a quota.
// It never looks inside a container: a workload can build a kubepods tree of its own there.
func (t *Tree) Search(limited bool) (Layout, error) {
	layout := Layout{Pods: map[string]string{}, Containers: map[string]Location{}}
	var err error
	layout.Capped, err = t.walk("", maxCgroups, func(parent, name string) (descend bool) {
		cgroup := parent + "/" + name
		if uid, inPod := parsePod(parent[strings.LastIndexByte(parent, '/')+1:]); inPod {
			if id, ok := parseContainer(name); ok {
				layout.Containers[id] = Location{Cgroup: cgroup, PodUID: uid}
			}
			return false
		}
		if uid, id, ok := parseOutsidePod(name); ok {
			layout.Containers[id] = Location{Cgroup: cgroup, PodUID: uid, OutsidePod: true}
			return false
		}
		if uid, ok := parsePod(name); ok {
			if _, seen := layout.Pods[uid]; !seen {
				layout.Pods[uid] = cgroup
			}
		} else if limited {
			if quota, err := t.quota(cgroup); err == nil && quota.Cores > 0 {
				layout.Limited = append(layout.Limited, cgroup)
			}
		}
		return true
	})
	return layout, err
}

// walk visits at most limit cgroups below top, breadth first, so that a deep tree can't hide a shallow one.
func (t *Tree) walk(top string, limit int, visit func(parent, name string) (descend bool)) (capped bool, err error) {
	for queue := []string{top}; len(queue) > 0 && !capped; queue = queue[1:] {
		parent := queue[0]
		names, more, err := kernfile.List(t.cpu.dir+parent, limit)
		if err != nil && parent == top {
			return false, err
		}
		capped = more
		limit -= len(names)
		for _, name := range names {
			if visit(parent, name) {
				queue = append(queue, parent+"/"+name)
			}
		}
	}
	return capped, nil
}
