// Package unhealthy is the source of notices that come from the Node's own conditions.
package unhealthy

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Condition makes a node unhealthy once it has had that status for that long.
type Condition struct {
	Type   corev1.NodeConditionType
	Status corev1.ConditionStatus
	For    time.Duration
}

// Defaults are the faults that last, as node-problem-detector and then EKS's node monitoring agent report them.
// The latter's times are those of EKS's own repair.
func Defaults() []Condition {
	const soon, later = 10 * time.Minute, 30 * time.Minute
	const on, off = corev1.ConditionTrue, corev1.ConditionFalse
	return []Condition{
		{"KernelDeadlock", on, soon}, {"ReadonlyFilesystem", on, soon}, {"XfsShutdown", on, soon}, {"CperHardwareErrorFatal", on, soon},
		{"CorruptDockerOverlay2", on, later}, {"ContainerRuntimeUnhealthy", on, later}, {"KubeletUnhealthy", on, later},
		{"AcceleratedHardwareReady", off, soon}, {"ContainerRuntimeReady", off, later}, {"KernelReady", off, later},
		{"NetworkingReady", off, later}, {"StorageReady", off, later},
	}
}

func (c Condition) String() string { return fmt.Sprintf("%s=%s:%s", c.Type, c.Status, c.For) }

var syntax = regexp.MustCompile(`^\s*([\w./-]{1,316})\s*=\s*(\w+)\s*:\s*(\S+)\s*$`)

// Parse reads TYPE=STATUS:DURATION.
func Parse(text string) (c Condition, err error) {
	parts := syntax.FindStringSubmatch(text)
	if parts == nil {
		return c, errors.New("want TYPE=STATUS:DURATION, such as KernelDeadlock=True:10m")
	}
	c.Type = corev1.NodeConditionType(parts[1])
	for _, status := range []corev1.ConditionStatus{corev1.ConditionTrue, corev1.ConditionFalse, corev1.ConditionUnknown} {
		if strings.EqualFold(parts[2], string(status)) {
			c.Status = status
		}
	}
	c.For, err = time.ParseDuration(parts[3])
	switch isReady := strings.EqualFold(parts[1], string(corev1.NodeReady)); {
	case c.Status == "":
		return c, fmt.Errorf("the status is %q; want True, False or Unknown", parts[2])
	case err != nil || c.For < 0:
		return c, fmt.Errorf("the duration is %q; want one such as 10m", parts[3])
	case isReady && c.Status == corev1.ConditionUnknown:
		return c, errors.New("a node that is Ready=Unknown is dead or cut off, and so is its agent; leave it to a central tool")
	case isReady && c.Status == corev1.ConditionTrue:
		return c, errors.New("every healthy node is Ready=True")
	}
	return c, nil
}

// on returns the Node's condition if it has this one's status, for however long. A type is matched in any case.
func (c Condition) on(n *corev1.Node) *corev1.NodeCondition {
	for i, has := range n.Status.Conditions {
		if has.Status == c.Status && strings.EqualFold(string(has.Type), string(c.Type)) {
			return &n.Status.Conditions[i]
		}
	}
	return nil
}
