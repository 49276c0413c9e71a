package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/test/lab"
)

// waitForRecord gives the agent the moment that its last step takes, before the demo ends its machine early.
func (s *stage) waitForRecord(ctx context.Context) error {
	return lab.Wait(ctx, lab.Patience, "the drain's record to be finished", func() error {
		list, err := s.cluster.Client.CoordinationV1().Leases(lab.AgentNamespace).List(ctx, metav1.ListOptions{LabelSelector: history.Label})
		if err != nil {
			return err
		}
		return lab.Want(slices.ContainsFunc(list.Items, func(lease coordinationv1.Lease) bool {
			record, err := history.ReadSummary(&lease)
			return err == nil && record.Node == s.doomed().Name && !record.Unfinished()
		}), "it is not")
	})
}

// showHistory asks about the pod whose budget was overridden, once nothing else is left that could answer.
func (s *stage) showHistory(ctx context.Context, t *Timeline) error {
	i := slices.IndexFunc(t.Pods, func(move Move) bool { return move.Overridden })
	if i < 0 {
		return errors.New("no pod was deleted over its budget")
	}
	for _, in := range []string{metav1.NamespaceDefault, namespace} {
		if err := s.cluster.Client.CoreV1().Events(in).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
			return err
		}
	}
	fmt.Fprint(s.out, "\n4. Next morning, someone asks what happened to a pod\n\n")
	fmt.Fprint(s.out, "  The Node and its agent are gone. The demo has deleted the Events, which would have expired after an hour.\n\n")

	args := []string{"history", "--pod", namespace + "/" + t.Pods[i].Pod.Name}
	result, err := s.cluster.Exec(ctx, args...)
	if err != nil {
		return err
	}
	fmt.Fprintf(s.out, "  $ nodesteward %s\n", strings.Join(args, " "))
	for line := range strings.Lines(result.Stdout) {
		fmt.Fprintln(s.out, strings.TrimRight("  "+line, " \n"))
	}
	return lab.Want(result.Code == 0, "the command failed: %s", result)
}
