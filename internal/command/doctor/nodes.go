package doctor

import (
	"context"
	"slices"

	"github.com/nodesteward/nodesteward/internal/kube"
)

// ExamineNodes is ExamineNode for the nodes of a roll.
func ExamineNodes(ctx context.Context, api *kube.Client, nodes []string, noSurge error) Report {
	wanted := slices.DeleteFunc(checks(), func(c check) bool { return c.question != podsLeave && c.question != podsReturn })
	s := load(ctx, api, nil, wanted)
	s.nodeSurges = func(string) error { return noSurge }
	report := newReport()
	for _, c := range wanted {
		c.needs = append(c.needs, pods, replicaSets)
		report.add(c, s, func(f Finding) bool {
			return slices.ContainsFunc(f.pods, func(p *pod) bool { return slices.Contains(nodes, p.node) && p.evictable() })
		})
	}
	return report
}
