// Package departure says what should happen to a node: the notices that ask for something,
// the record kept on the Node, and the pure function that turns both into a plan.
package departure

// Keys on the Node, on pods and on Leases.
const (
	RecordAnnotation     = "nodesteward.dev/departure"
	PastAnnotation       = "nodesteward.dev/history"
	RequestAnnotation    = "nodesteward.dev/request"
	ReportAnnotation     = "nodesteward.dev/agent"
	UnreadableAnnotation = "nodesteward.dev/departure-unreadable"

	AtRiskTaint   = "nodesteward.dev/at-risk"
	DrainingTaint = "nodesteward.dev/draining"

	StopOnDrainAnnotation   = "nodesteward.dev/stop-on-drain"
	SurgeAnnotation         = "nodesteward.dev/surged"
	StampAnnotation         = "nodesteward.dev/eviction-requested"
	AllowDowntimeAnnotation = "nodesteward.dev/allow-downtime"
	SafeToEvictAnnotation   = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	DoNotDisruptAnnotation  = "karpenter.sh/do-not-disrupt"

	// DepartedLeasePrefix and a node's name make the Lease that keeps a deleted Node's record,
	// under RecordAnnotation.
	DepartedLeasePrefix = "departed-"
	// KeepUntilLabel is on those Leases only. It holds Unix seconds.
	KeepUntilLabel = "nodesteward.dev/keep-until"
	// NodeAnnotation names the Node on those Leases, whose own names may be shortened.
	NodeAnnotation = "nodesteward.dev/node"
	// ProviderIDAnnotation tells the machine of such a Lease from a later one that gets the same Node name.
	ProviderIDAnnotation = "nodesteward.dev/provider-id"
)
