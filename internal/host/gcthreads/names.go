package gcthreads

import "strings"

// Role is what a thread does for the collector.
type Role uint8

// The roles. VM is HotSpot's "VM Thread", which does all of the serial collector's work.
const (
	Worker Role = iota
	Concurrent
	VM
	Roles // how many there are, and the role of every other thread
)

func (r Role) String() string { return [...]string{"worker", "concurrent", "vm", "none"}[r] }

// The runtimes. Unknown is a JVM whose GC threads have no names.
const (
	HotSpot = "hotspot"
	OpenJ9  = "openj9"
	DotNet  = "dotnet"
	Unknown = "unknown"
)

// hint is a set of bits for what thread names reveal about a process's runtime and collector.
type hint uint16

const (
	vmThread hint = 1 << iota
	pool          // "GC Thread#", which several of HotSpot's collectors use
	gang          // JDK 8's workers under G1 and CMS
	g1
	cms
	zgc
	shenandoah
	marker // "Concurrent Mark": CMS on JDK 8, or OpenJ9
	j9Worker
	serverGC
	backgroundGC
	launcher  // "java": the first two threads, and any that is never named
	afterJDK8 // a thread that JDK 8 lacks
)

// kind is a thread's classification. The name itself is not kept, because the workload controls it.
type kind struct {
	role Role
	hint hint
}

// classify takes a name from /proc/PID/task/TID/comm, where it is cut at 15 bytes.
// From JDK 26, HotSpot itself cuts a longer name to its first 7 bytes, "..", and its last 6.
func classify(name string) kind {
	if stem, _, numbered := strings.Cut(name, "#"); numbered {
		return classifyNumbered(stem)
	}
	switch name {
	case "VM Thread":
		return kind{VM, vmThread}
	case "G1 Main Marker", "G1 Service", "G1 Young RemSet", "G1 StrDedup", "G1 Main Concurr", "G1 Concurrent R", "G1 Refi..ontrol":
		return kind{Concurrent, g1}
	case "CMS Main Thread":
		return kind{Concurrent, cms}
	case "ZDirector", "ZDriver", "ZDriverMajor", "ZDriverMinor", "ZStat", "ZUncommitter", "ZUnmapper",
		"XDirector", "XDriver", "XStat", "XUncommitter", "XUnmapper":
		return kind{Concurrent, zgc}
	case "Shenandoah GC T":
		return kind{Worker, shenandoah}
	case "Shenandoah Cont", "Shenandoah Regu", "Shenand..Thread", "ShenControl", "ShenRegulator", "ShenUncommit":
		return kind{Concurrent, shenandoah}
	case "StrDedup", "StringDedupProc", "StringDedupThre", "StringD..Thread", "Safepoint Clean":
		return kind{Concurrent, 0}
	case "Concurrent Mark":
		return kind{Concurrent, marker}
	case "GC Worker", "GC Slave":
		return kind{Worker, j9Worker}
	case ".NET Server GC":
		return kind{Worker, serverGC}
	case ".NET BGC":
		return kind{Concurrent, backgroundGC}
	case "java":
		return kind{Roles, launcher}
	case "Common-Cleaner":
		return kind{Roles, afterJDK8}
	}
	return kind{role: Roles}
}

func classifyNumbered(stem string) kind {
	switch stem {
	case "GC Thread", "ParGC Thread", "GC task thread":
		return kind{Worker, pool}
	case "Gang worker":
		return kind{Worker, gang}
	case "G1 Conc", "G1 Marker", "G1 Refine", "G1 Refi..kers", "G1 Refi..ers":
		return kind{Concurrent, g1}
	case "CMS Thread":
		return kind{Concurrent, cms}
	case "ZWorker", "ZWorkerYoung", "ZWorkerOld", "XWorker", "ZWorker..ng":
		return kind{Worker, zgc}
	case "ZUncommitter":
		return kind{Concurrent, zgc}
	case "Shenand..eads", "Shenand..ads", "Shenand..ds", "ShenWorker":
		return kind{Worker, shenandoah}
	case "RuntimeWorker", "Runtime..ker", "Runtime..er", "Safepoi..read", "Safepoi..ead", "Safepoi..ad":
		return kind{Concurrent, 0}
	}
	return kind{role: Roles}
}

// Identity is a process's runtime and collector, from a fixed set. It is zero for any other program.
type Identity struct {
	Runtime, Collector string
	// Measured is false when collection happens on threads that can't be told from the application's.
	Measured bool
}

// identify names a process from its threads' hints and the number that are called "java".
func identify(hints hint, launchers int) Identity {
	has := func(h hint) bool { return hints&h != 0 }
	switch {
	case has(g1):
		return Identity{HotSpot, "g1", true}
	case has(zgc):
		return Identity{HotSpot, "zgc", true}
	case has(shenandoah):
		return Identity{HotSpot, "shenandoah", true}
	case has(cms), has(marker) && has(vmThread):
		return Identity{HotSpot, "cms", true}
	case has(pool):
		return Identity{HotSpot, "parallel", true}
	case has(gang):
		return Identity{HotSpot, Unknown, true}
	case has(vmThread) && launchers > 2 && !has(afterJDK8): // early JDK 8 leaves its workers called "java"
		return Identity{HotSpot, Unknown, false}
	case has(vmThread):
		return Identity{HotSpot, "serial", true}
	case has(j9Worker):
		return Identity{OpenJ9, Unknown, true}
	case has(serverGC):
		return Identity{DotNet, "server", true}
	case has(backgroundGC):
		return Identity{DotNet, "workstation", false}
	case has(launcher):
		return Identity{Unknown, Unknown, false}
	}
	return Identity{}
}
