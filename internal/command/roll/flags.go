package roll

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// The defaults of --wait-for-jobs and --ready-timeout.
const (
	DefaultWaitForJobs  = 30 * time.Minute
	DefaultReadyTimeout = 30 * time.Minute
)

// flagsOf returns the flags that ask for a request's options again, without those that have their default.
func flagsOf(r departure.Request) (flags []string) {
	add := func(set bool, flag string) {
		if set {
			flags = append(flags, flag)
		}
	}
	add(r.RollLimit > 1, fmt.Sprint("--max-concurrent=", r.RollLimit))
	// The request comes from a Node, and the line is meant to be pasted into a shell.
	add(len(content.IsLabelKey(r.GroupLabel)) == 0, "--group-label="+r.GroupLabel)
	add(r.AllowDowntime, "--allow-downtime")
	add(r.Force, "--force")
	add(r.Settle > 0, fmt.Sprint("--settle=", time.Duration(r.Settle)))
	add(r.IgnorePromises, "--ignore-promises")
	add(r.NoSurge, "--surge=false")
	add(time.Duration(r.WaitForJobs) != DefaultWaitForJobs, fmt.Sprint("--wait-for-jobs=", time.Duration(r.WaitForJobs)))
	add(time.Duration(r.ReadyTimeout) != DefaultReadyTimeout, fmt.Sprint("--ready-timeout=", time.Duration(r.ReadyTimeout)))
	return flags
}
