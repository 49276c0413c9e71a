package cgroupfs

// Memory is in bytes. The limit is unknown when there is none.
type Memory struct {
	WorkingSet, Limit Count
	// OOMKills comes with the rest only on v1, where the pod's cgroup does not count its containers' kills.
	OOMKills Count
}

func newMemory(usage, inactiveFile Count, limit uint64) Memory {
	memory := Memory{Limit: Count{finite(limit), finite(limit) > 0}}
	if usage.Known && inactiveFile.Known {
		memory.WorkingSet = known(usage.Value - min(inactiveFile.Value, usage.Value))
	}
	return memory
}

// Memory reads a cgroup's memory figures. Those of a cgroup that has gone are unknown.
func (t *Tree) Memory(cgroup string) (Memory, error) {
	switch {
	case t.memory.dir == "":
		return Memory{}, nil
	case t.memory.v2:
		return t.memoryV2(cgroup)
	}
	return t.memoryV1(cgroup)
}

// OOMKills reads how many processes an OOM killer has ended. It reads oom_kill and not oom, because
// the kernel counts oom only on the pod when the pod's limit equals the container's.
func (t *Tree) OOMKills(cgroup string) (Count, error) {
	switch {
	case t.memory.dir == "":
		return Count{}, nil
	case t.memory.v2:
		return oomKillsV2(t.memory, cgroup)
	}
	return oomKillsV1(t.memory, cgroup)
}
