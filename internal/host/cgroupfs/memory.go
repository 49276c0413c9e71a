package cgroupfs

import (
	"errors"

	"github.com/nodesteward/nodesteward/internal/host/kernfile"
)

// Memory is in bytes. The limit is unknown when there is none.
type Memory struct{ WorkingSet, Limit Count }

var (
	inactiveV1, inactiveV2 = kernfile.Key("total_inactive_file"), kernfile.Key("inactive_file")
	oomKills               = kernfile.Key("oom_kill")
)

// Memory reads a cgroup's memory figures. A missing or malformed file leaves only its own figure unknown.
func (t *Tree) Memory(cgroup string) (Memory, error) {
	if t.memory.dir == "" || !t.files.Enter(t.memory.dir, cgroup) {
		return Memory{}, nil
	}
	defer t.files.Leave()
	usageFile, limitFile, parseInactive := "memory.usage_in_bytes", "memory.limit_in_bytes", inactiveV1
	if t.memory.v2 {
		usageFile, limitFile, parseInactive = "memory.current", "memory.max", inactiveV2
	}
	usage, usageErr := t.optional(t.memory.file(cgroup, usageFile), kernfile.Number)
	inactive, statErr := t.optional(t.memory.file(cgroup, "memory.stat"), parseInactive)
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
	return t.optional(t.memory.file(cgroup, name), oomKills)
}
