package roll

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/request"
)

// Cancellation is what Cancel did.
type Cancellation struct {
	Withdrawn []string `json:"withdrawn"`
	// TooLate holds the nodes that are being terminated or rebooted.
	TooLate []string `json:"tooLate"`

	// missed is set if the choice of nodes looks mistyped.
	missed error
}

// Err is set if a name or the selector has found nothing to cancel, so that a roll may go on unnoticed.
func (c Cancellation) Err() error { return c.missed }

func isRolling(n *corev1.Node) bool {
	asked := request.Current(n)
	return asked.RollLimit > 0 && !stateOf(n, asked).State.ended()
}

// missed lets a name pass that is gone while no other node rolls: its node may have been replaced by now.
func missed(all, chosen []*corev1.Node, missing []string, selection Selection) error {
	others := slices.DeleteFunc(slices.Clone(all), func(n *corev1.Node) bool { return !isRolling(n) || byName(chosen, n.Name) != nil })
	var goesOn string
	if len(others) > 0 {
		goesOn = fmt.Sprintf("; a roll goes on on %s, such as %s, and nodesteward roll --cancel ends it",
			cli.Count(len(others), "node"), others[0].Name)
	}
	switch {
	case len(missing) > 0 && (len(chosen) == 0 || len(others) > 0):
		return fmt.Errorf("%w%s", cli.NoSuchNode(missing[0]), goesOn)
	case len(chosen) == 0 && !selection.Selector.Empty():
		return fmt.Errorf("no node has the labels %s%s", selection.Selector, goesOn)
	case len(others) > 0 && !slices.ContainsFunc(chosen, isRolling):
		return fmt.Errorf("nothing was cancelled%s", goesOn)
	}
	return nil
}

// Cancel withdraws the requests of every roll on the selected nodes, and waits until their agents have dropped them.
func Cancel(ctx context.Context, api *kube.Client, selection Selection, timeout time.Duration) (Cancellation, error) {
	result := Cancellation{Withdrawn: []string{}, TooLate: []string{}}
	all, err := listNodes(ctx, api)
	if err != nil {
		return result, err
	}
	nodes, missing, err := selection.pick(all)
	if err != nil {
		return result, err
	}
	result.missed = missed(all, nodes, missing, selection)
	var waiting, leaving []*corev1.Node
	for _, n := range nodes {
		if asked := request.Current(n); asked.RollLimit > 0 {
			switch state := stateOf(n, asked); {
			case state.State == Waiting:
				waiting = append(waiting, n)
			case state.State == Leaving && state.record.Irreversible():
				result.TooLate = append(result.TooLate, n.Name)
			case state.State == Leaving:
				leaving = append(leaving, n)
			}
		}
	}
	// Those that wait go first, or they would take the slots that the others give back.
	for _, group := range [][]*corev1.Node{waiting, leaving} {
		if err := each(group, func(n *corev1.Node) error {
			_, err := request.Withdraw(ctx, node.New(api, n.Name), request.Current(n).ID)
			return err
		}); err != nil {
			return result, fmt.Errorf("withdraw the request of %w", err)
		}
	}

	var mu sync.Mutex
	err = each(slices.Concat(leaving, waiting), func(n *corev1.Node) error {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		client := node.New(api, n.Name)
		go client.WatchNode(ctx)
		record, err := request.WaitForWithdrawal(ctx, client, request.Current(n).ID, timeout)
		mu.Lock()
		defer mu.Unlock()
		if record.Irreversible() {
			result.TooLate = append(result.TooLate, n.Name)
		} else {
			result.Withdrawn = append(result.Withdrawn, n.Name)
		}
		return err
	})
	slices.Sort(result.Withdrawn)
	slices.Sort(result.TooLate)
	if err != nil {
		err = fmt.Errorf("the requests are withdrawn, but a node is not back in service yet: %w", err)
	}
	return result, err
}

// Print writes one or two sentences.
func (c Cancellation) Print(w io.Writer) error {
	text := fmt.Sprintf("The roll is cancelled on %s.\n", cli.Count(len(c.Withdrawn), "node"))
	if len(c.TooLate) > 0 {
		text += "Already being replaced or rebooted: " + cli.Escape(strings.Join(c.TooLate, ", ")) + ".\n"
	} else if len(c.Withdrawn) == 0 {
		text = "No roll is under way on these nodes.\n"
	}
	_, err := io.WriteString(w, text)
	return err
}
