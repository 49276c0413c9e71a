package cgroup

import "time"

// Report is one sample of a node. In it and below, nil means "not known", which is never the same as 0.
type Report struct {
	Time time.Time   `json:"time"`
	Pods []PodReport `json:"pods"`
	// CapsHit names the caps that cut this sample short: "cgroups", "processes" or "threads".
	CapsHit []string `json:"capsHit,omitempty"`
	// GCUnavailable says why no container's threads can be read.
	GCUnavailable string `json:"gcUnavailable,omitempty"`
	// ReadErrors counts the reads that failed other than because the cgroup or thread had gone.
	// FirstError is the first of them.
	ReadErrors int    `json:"readErrors,omitempty"`
	FirstError string `json:"firstError,omitempty"`
}

// PodReport describes a pod and its running containers.
type PodReport struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	// CPU is the pod's own cgroup. Its throttling is separate from its containers': never add the two.
	CPU      *CPU     `json:"cpu,omitempty"`
	OOMKills *float64 `json:"oomKills,omitempty"`
	// SidecarImbalance is set when one container is GC-dominated while another is hardly throttled.
	SidecarImbalance bool `json:"sidecarImbalance"`
	// BackPressure is set while the pod should be sent less work.
	BackPressure bool              `json:"backPressure"`
	Containers   []ContainerReport `json:"containers"`
}

// ContainerReport describes a running container.
type ContainerReport struct {
	Name string `json:"name"`
	// CPU is nil if the container has no cgroup that can be read, as in a gVisor sandbox.
	CPU *CPU `json:"cpu,omitempty"`
	// SharesPodLimit is set when only the pod has a quota, or the pod's is the one that binds.
	// The verdict then uses the pod's throttling.
	SharesPodLimit   bool     `json:"sharesPodLimit,omitempty"`
	GC               *GC      `json:"gc,omitempty"`
	WorkingSetBytes  *float64 `json:"workingSetBytes,omitempty"`
	MemoryLimitBytes *float64 `json:"memoryLimitBytes,omitempty"`
	// WaitingRatio is the share of its runnable time that it waited for a CPU, throttled time aside.
	WaitingRatio *float64 `json:"waitingRatio,omitempty"`
	// Verdict is empty until there are two samples to compare.
	Verdict Verdict `json:"verdict,omitempty"`
	// Lasting is set when the verdict is Starved or worse, and has been this bad for Thresholds.Hold.
	Lasting bool `json:"lasting,omitempty"`
	// Finding gives the figures behind a verdict other than OK, and Remedy says what to change.
	Finding string `json:"finding,omitempty"`
	Remedy  string `json:"remedy,omitempty"`
	// Suggestion holds the numbers of the remedy.
	Suggestion *Suggestion `json:"suggestion,omitempty"`
}

// Suggestion says what to set. A figure that is 0 should stay as it is.
type Suggestion struct {
	// Basis says how sure the CPU figures are. The memory figures are always estimates.
	Basis Basis `json:"basis"`
	// LimitCores is for the pod if SharesPodLimit is set. The rest are always for the container.
	LimitCores       float64 `json:"limitCores,omitempty"`
	RequestCores     float64 `json:"requestCores,omitempty"`
	MemoryLimitBytes float64 `json:"memoryLimitBytes,omitempty"`
	// LimitOverNode is set if the node could not give LimitCores as a request, which a Guaranteed pod would ask for.
	LimitOverNode bool `json:"limitOverNode,omitempty"`
	// MemoryRequestBytes is what the container needs once it has the suggested heap.
	MemoryRequestBytes float64 `json:"memoryRequestBytes,omitempty"`
	// MemoryOverNode is set unless the node is known to have room for the suggested memory.
	MemoryOverNode bool `json:"memoryOverNode,omitempty"`
	// HeapUnseen is set if the command line does not size the heap, so that a variable may.
	HeapUnseen bool `json:"heapUnseen,omitempty"`
	// JavaOptions are options of a JVM, and Env holds the variables of other runtimes, each as NAME=value.
	JavaOptions []string `json:"javaOptions,omitempty"`
	Env         []string `json:"env,omitempty"`
}

// Basis says what a Suggestion rests on.
type Basis string

// The bases, surest first.
const (
	Measured Basis = "measured" // whole bursts were seen, and the limit fits them
	Estimate Basis = "estimate" // the demand is worked out from how long it runs and waits
	Bound    Basis = "bound"    // the demand can't be seen, and the limit is a step to try
)

// CPU describes one cgroup. Its counters carry on across a container's restarts.
type CPU struct {
	LimitCores       *float64 `json:"limitCores,omitempty"`
	UsageSeconds     *float64 `json:"usageSeconds,omitempty"`
	Periods          *float64 `json:"periods,omitempty"`
	ThrottledPeriods *float64 `json:"throttledPeriods,omitempty"`
	// ThrottledSeconds is summed over CPUs, so it can rise by more than 1 a second.
	ThrottledSeconds *float64 `json:"throttledSeconds,omitempty"`
	// LocalThrottledSeconds includes the time lost to an ancestor's quota.
	LocalThrottledSeconds *float64 `json:"localThrottledSeconds,omitempty"`
	// WaitingSeconds is the time that some tasks wanted a CPU, and StalledSeconds the time that all did.
	WaitingSeconds *float64 `json:"waitingSeconds,omitempty"`
	StalledSeconds *float64 `json:"stalledSeconds,omitempty"`

	// UsedCores is the mean use over Thresholds.Window.
	UsedCores *float64 `json:"usedCores,omitempty"`
	// ThrottledRatio is the share of the window's periods that were throttled. The kernel counts
	// periods only around activity, and ActiveRatio is the share of the window that they cover.
	ThrottledRatio *float64 `json:"throttledRatio,omitempty"`
	ActiveRatio    *float64 `json:"activeRatio,omitempty"`
}

// GC describes a container's garbage collectors.
type GC struct {
	// Runtime is hotspot, openj9, dotnet, or unknown for a JVM that does not name its threads.
	Runtime string `json:"runtime"`
	// Collector is serial, parallel, cms, g1, zgc, shenandoah, server, workstation or unknown.
	Collector string `json:"collector"`
	// Roles is empty when the collector's threads can't be told from the application's.
	Roles []GCRole `json:"roles,omitempty"`
	// RunqueueSeconds is how long GC threads have waited for a CPU, throttled time included.
	RunqueueSeconds *float64 `json:"runqueueSeconds,omitempty"`
	// CPURatio is the GC threads' share of the container's CPU time over Thresholds.Window.
	CPURatio *float64 `json:"cpuRatio,omitempty"`
	// Workers is the largest pool in one process, and WorkersPerCore is that over the limit, rounded up.
	Workers        int      `json:"workers,omitempty"`
	WorkersPerCore *float64 `json:"workersPerCore,omitempty"`
	// WarmingUp is set while the process is younger than Thresholds.Warmup.
	WarmingUp bool `json:"warmingUp,omitempty"`
}

// GCRole describes the GC threads of one role: worker, concurrent or vm.
type GCRole struct {
	Role       string  `json:"role"`
	Threads    int     `json:"threads"`
	CPUSeconds float64 `json:"cpuSeconds"`
}
