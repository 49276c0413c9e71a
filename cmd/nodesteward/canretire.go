package main

import (
	"context"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/lifespan"
)

const canRetireTimeout = 30 * time.Second

// retirement is the answer of can-retire.
type retirement struct {
	Node           string             `json:"node"`
	CanRetire      bool               `json:"canRetire"`
	ProtectedUntil time.Time          `json:"protectedUntil,omitzero"`
	Promises       []lifespan.Promise `json:"promises"`
}

func newCanRetireCommand() *cobra.Command {
	var (
		cluster cli.Cluster
		format  cli.Format
	)
	cmd := &cobra.Command{
		Use:   "can-retire NODE",
		Short: "Say whether a node can go without breaking a promise",
		Long: "Exit 0 if no pod on the node has a lifespan promise that still holds. Otherwise list those pods, and exit 1.\n" +
			"An error exits 1 too, so it is never taken for a yes.",
		Example: "  nodesteward can-retire node-a && kubectl drain node-a",
		Args:    cli.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			api, name, err := connectToNode(cmd.Context(), cluster, args[0])
			if err != nil {
				return err
			}
			answer, err := readRetirement(cmd.Context(), api, name)
			if err != nil {
				return err
			}
			err = cli.Print(cmd.OutOrStdout(), format, answer, answer.print)
			if err == nil && !answer.CanRetire {
				return cli.ErrNo
			}
			return err
		},
	}
	cluster.AddFlags(cmd.Flags())
	cli.FormatVar(cmd.Flags(), &format)
	return cmd
}

// readRetirement goes by the pods themselves, since what a stopped agent last published may be stale.
func readRetirement(ctx context.Context, api *kube.Client, name string) (retirement, error) {
	ctx, cancel := context.WithTimeout(ctx, canRetireTimeout)
	defer cancel()
	found, err := api.Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return retirement{}, fmt.Errorf("read Node %s: %w", name, err)
	}
	state, err := lifespan.Read(found)
	// That is what cleanup leaves of any mode, when it cannot lift the scale-in protection.
	if err == nil && state.Mode == lifespan.Off && state.Own.ScaleIn {
		err = lifespan.ErrUnpublished
	}
	if err != nil {
		return retirement{}, fmt.Errorf("cannot tell for Node %s: %w", name, err)
	}
	pods, err := eviction.Client{API: api, Node: name}.Pods(ctx)
	if err != nil {
		return retirement{}, err
	}
	promises := state.Promises(pods, time.Now())
	if len(promises) == 0 {
		return retirement{Node: name, CanRetire: true, Promises: []lifespan.Promise{}}, nil
	}
	return retirement{Node: name, ProtectedUntil: promises[0].Until, Promises: promises}, nil
}

func (r retirement) print(w io.Writer) error {
	if r.CanRetire {
		_, err := fmt.Fprintf(w, "yes: no promise holds %s\n", r.Node)
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "no: %s is promised until %s\n\nPOD\tASKED FOR\tUNTIL\n", r.Node, r.ProtectedUntil.Format(time.RFC3339))
	for _, promise := range r.Promises {
		fmt.Fprintf(table, "%s/%s\t%dd\t%s\n", promise.Namespace, promise.Pod, promise.Days, promise.Until.Format(time.RFC3339))
	}
	return table.Flush()
}
