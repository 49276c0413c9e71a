// Package lifespan says how long a node has left, what a pod may ask of it, and
// what the pod is promised in return. It does no I/O.
package lifespan

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

const (
	// DefaultTaintKey has the prefix that makes cluster-autoscaler count tainted
	// nodes as ready and leave the taint out of its templates.
	DefaultTaintKey = "status-taint.cluster-autoscaler.kubernetes.io/lifespan-remaining"
	// DefaultRequestLabel is the label with which a pod asks for days.
	DefaultRequestLabel = "nodesteward.dev/lifespan-requested"
	// RemainingLabel stands in for the taint in Label mode.
	RemainingLabel = "nodesteward.dev/lifespan-remaining"
	// SkipLabel makes the webhook ignore a pod or a workload.
	SkipLabel = "nodesteward.dev/skip-webhook"
	// RefusedAnnotation says why a pod that was created while the webhook was down has no promise.
	RefusedAnnotation = "nodesteward.dev/lifespan-refused"
	// StateAnnotation holds a Node's State.
	StateAnnotation = "nodesteward.dev/lifespan"
	// ProtectedUntilAnnotation holds the end of a Node's latest promise, in RFC 3339.
	ProtectedUntilAnnotation = "nodesteward.dev/protected-until"
)

// Mode is how a node shows its remaining life to the scheduler.
type Mode string

// The modes. Auto is Prefer, and Report shows the scheduler nothing, but on Karpenter's nodes both are Label.
const (
	Auto    Mode = "auto"
	Report  Mode = "report"
	Prefer  Mode = "prefer"
	Enforce Mode = "enforce"
	Label   Mode = "label"
	Off     Mode = "off"
)

// Days is a whole number of 24-hour days.
type Days int

const (
	day = 24 * time.Hour
	// maxLifespan bounds a pod's tolerations, of which it needs one for each day.
	maxLifespan Days = 365
)

// Duration converts days to time.
func (d Days) Duration() time.Duration { return time.Duration(d) * day }

// Value is the form that days take in a taint, a toleration or a label.
func (d Days) Value() string { return strconv.Itoa(int(d)) }

// parseDays reads 7, 07, 7d or 36h. Hours are rounded up to days.
func parseDays(text string) (Days, error) {
	digits, inHours := strings.CutSuffix(text, "h")
	if !inHours {
		digits = strings.TrimSuffix(text, "d")
	}
	// Sixteen bits keep every result within a time.Duration.
	n, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return 0, errors.New("want whole days or hours, such as 7, 7d or 36h")
	}
	if inHours {
		n = (n + 23) / 24
	}
	return Days(n), nil
}

// Policy is what the agents and the webhook of one cluster have to agree on.
type Policy struct {
	TaintKey     string `json:"taintKey"`
	RequestLabel string `json:"requestLabel"`
	Max          Days   `json:"maxDays"`
	MaxRequest   Days   `json:"maxRequestDays"`
}

// DefaultPolicy lets nodes live two weeks and pods ask for one.
func DefaultPolicy() Policy {
	return Policy{TaintKey: DefaultTaintKey, RequestLabel: DefaultRequestLabel, Max: 14, MaxRequest: 7}
}

// Validate names the flag that is wrong, if any is.
func (p Policy) Validate() error {
	if faults := validation.IsQualifiedName(p.TaintKey); len(faults) > 0 {
		return fmt.Errorf("--lifespan-taint-key %q: %s", p.TaintKey, faults[0])
	}
	if faults := validation.IsQualifiedName(p.RequestLabel); len(faults) > 0 {
		return fmt.Errorf("--lifespan-request-label %q: %s", p.RequestLabel, faults[0])
	}
	if p.Max < 1 || p.Max > maxLifespan {
		return fmt.Errorf("--max-lifespan is %dd: want 1d to %dd", p.Max, maxLifespan)
	}
	if p.MaxRequest < 0 || p.MaxRequest >= p.Max {
		return fmt.Errorf("--max-lifespan-request is %dd: want 0d to %dd, "+
			"since a node has less than --max-lifespan (%dd) left as soon as it runs", p.MaxRequest, p.Max-1, p.Max)
	}
	return nil
}

// Request reads how many days a pod with these labels asks for. A pod with SkipLabel
// asks for nothing, because the webhook has not checked its request.
func (p Policy) Request(labels map[string]string) (days Days, asked bool, err error) {
	text, asked := labels[p.RequestLabel]
	if _, skipped := labels[SkipLabel]; skipped || !asked {
		return 0, false, nil
	}
	days, err = parseDays(text)
	if err != nil || days > p.MaxRequest {
		return 0, true, fmt.Errorf("label %s is %.63q: want 0 to %d days, written like %[3]d, %[3]dd or %dh",
			p.RequestLabel, text, p.MaxRequest, p.MaxRequest*24)
	}
	return days, true, nil
}
