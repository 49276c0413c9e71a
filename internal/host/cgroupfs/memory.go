package cgroupfs

import (
	"errors"

	"github.com/nodesteward/nodesteward/internal/host/kernfile"
)

// Memory is in bytes. The limit is unknown when there is none.
type Memory struct{ WorkingSet, Limit Count }

// Memory reads a cgroup's memory figures. A missing or malformed file leaves only its own figure unknown.
// It reads 3 files, where containerd/cgroups opens 8 on v2 and 18 on v1.
func (t *Tree) Memory(cgroup string) (Memory, error) {
	if t.memory.dir == "" {
		return Memory{}, nil
	}
	usageFile, limitFile, inactiveKey := "memory.usage_in_bytes", "memory.limit_in_bytes", "total_inactive_file"
	if t.memory.v2 {
		usageFile, limitFile, inactiveKey = "memory.current", "memory.max", "inactive_file"
	}
	usage, usageErr := t.optional(t.memory.file(cgroup, usageFile), kernfile.Number)
	inactive, statErr := t.optional(t.memory.file(cgroup, "memory.stat"), kernfile.Key(inactiveKey))
	limit, limitErr := t.optional(t.memory.file(cgroup, limitFile), parseLimit)

	memory := Memory{Limit: Count{limit.Value, limit.Value > 0}}
	if usage.Known && inactive.Known {
		memory.WorkingSet = known(usage.Value - min(inactive.Value, usage.Value))
	}
	return memory, errors.Join(usageErr, statErr, limitErr)
}

// OOMKills reads how many processes an OOM killer has ended. It reads oom_kill and not oom, because
// the kernel counts oom only on the pod when the pod's limit equals the container's.
func (t *Tree) OOMKills(cgroup string) (Count, error) {
	if t.memory.dir == "" {
		return Count{}, nil
	}
	name := "memory.oom_control"
	if t.memory.v2 {
		name = "memory.events"
	}
	return t.optional(t.memory.file(cgroup, name), kernfile.Key("oom_kill"))
}
