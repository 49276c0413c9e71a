package doctor

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// Scope picks the pods whose findings count. The zero value is the whole cluster.
type Scope struct {
	Namespace string
	Selector  labels.Selector
}

func (s Scope) selects() bool   { return s.Selector != nil && !s.Selector.Empty() }
func (s Scope) isCluster() bool { return s.Namespace == "" && !s.selects() }

func (s Scope) has(p *pod) bool {
	return (s.Namespace == "" || s.Namespace == p.namespace) && (!s.selects() || s.Selector.Matches(p.labels))
}

// covers takes a finding about any of the pods, and without a selector, one about anything else in the namespace.
func (s Scope) covers(f Finding) bool {
	return s.isCluster() || slices.ContainsFunc(f.pods, s.has) || !s.selects() && f.Object.Namespace == s.Namespace
}

// check keeps a mistyped scope from passing.
func (s Scope) check(cluster *snapshot) error {
	if s.isCluster() || cluster.failed[pods] != nil || slices.ContainsFunc(cluster.pods, s.has) {
		return nil
	}
	return errors.New("no pod is in that namespace with those labels")
}
