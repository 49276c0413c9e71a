// Package expander chooses which node group cluster-autoscaler grows: not one whose spot capacity is being taken back,
// and of the others the one that is furthest below its share. Its package server speaks the protocol.
package expander

import (
	"context"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// ErrNotRead means that the API server has neither answered nor failed yet.
var ErrNotRead = kube.ErrNotRead

// Config holds the expander's flags.
type Config struct {
	// AvoidFor is how long a notice counts.
	AvoidFor time.Duration
	// SharesFile is empty if there are to be no shares. Nodes are then not read.
	SharesFile string
	// GroupLabel is the label that names a Node's group, or empty for the usual ones.
	GroupLabel string
}

// Request is what cluster-autoscaler asks.
type Request struct {
	// Groups are the IDs of the groups that could grow, and Templates holds a new Node of every group, whether it could grow or not.
	Groups    []string
	Templates map[string]*corev1.Node
}

// Expander answers from watches, so that a choice makes no request.
type Expander struct {
	config Config
	leases kube.Leases
	nodes  kube.Nodes
	log    *slog.Logger

	notices  kube.Cache[coordinationv1.Lease, notice]
	machines kube.Cache[corev1.Node, machine]
	shares   atomic.Pointer[Shares]
	// sharesRead is set once the file has been read, or found absent.
	sharesRead atomic.Bool
}

// notice is the latest spot or rebalance notice of one record.
type notice struct {
	pool
	seen time.Time
}

// New returns an Expander, which passes every option on until Run has read the history from leases.
func New(config Config, leases kube.Leases, nodes kube.Nodes, log *slog.Logger) *Expander {
	return &Expander{config: config, leases: leases, nodes: nodes, log: log}
}

// Run watches until ctx ends.
func (e *Expander) Run(ctx context.Context) {
	e.machines.SilenceFails, e.notices.SilenceFails = true, true
	var watches sync.WaitGroup
	if e.config.SharesFile != "" {
		e.machines.Source = kube.From(e.nodes)
		e.machines.Keep = func(n *corev1.Node) machine { return machineOf(n, e.config.GroupLabel) }
		watches.Go(func() { e.machines.Run(ctx) })
	}
	e.notices.Source, e.notices.Keep = kube.From(e.leases), e.noticeOf
	e.notices.Selected.LabelSelector = history.InterruptionLabel
	e.notices.Run(ctx)
	watches.Wait()
}

// noticeOf returns zero for a record that names no pool. One unreadable record must not hide the others.
func (e *Expander) noticeOf(lease *coordinationv1.Lease) (latest notice) {
	record, err := history.ReadSummary(lease)
	if err != nil {
		e.log.Warn("a record of the history is left out", "error", err)
		return notice{}
	}
	for _, n := range record.Notices {
		if n.IsInterruption() && n.Seen.After(latest.seen) && record.Instance.Type != "" {
			latest = notice{newPool(record.Instance.Type, record.Instance.Zone), n.Seen}
		}
	}
	return latest
}

// noticed returns the time of the latest notice in each pool that is to be avoided.
func (e *Expander) noticed() (map[pool]time.Time, error) {
	notices, err := e.notices.Read()
	pools, since := map[pool]time.Time{}, time.Now().Add(-e.config.AvoidFor)
	for _, n := range notices {
		if n.seen.After(since) && n.seen.After(pools[n.pool]) {
			pools[n.pool] = n.seen
		}
	}
	return pools, err
}

// AvoidedPools returns how many pools are avoided now, or why the history cannot be read.
func (e *Expander) AvoidedPools() (int, error) {
	pools, err := e.noticed()
	return len(pools), err
}

// CheckNodes returns why the Nodes, which the shares need, cannot be read.
func (e *Expander) CheckNodes() error {
	_, err := e.machines.Read()
	return err
}

// ReloadShares reads the file again. If it is bad, the last good one stays in use.
func (e *Expander) ReloadShares() error {
	shares, err := readShares(e.config.SharesFile)
	if err != nil {
		return err
	}
	switch old, again := e.shares.Swap(shares), e.sharesRead.Swap(true); {
	case again && reflect.DeepEqual(old, shares):
	case shares == nil:
		e.log.Warn("there are no shares, because the file is absent or empty", "file", e.config.SharesFile)
	default:
		e.log.Info("loaded the shares", "file", e.config.SharesFile, "percent", shares.percent, "rest", shares.rest)
	}
	return nil
}

// Choose answers one request.
func (e *Expander) Choose(request Request) Choice {
	noticed, err := e.noticed()
	if err != nil {
		return Choice{Groups: request.Groups, Reason: HistoryUnreadable, Details: []string{err.Error()}}
	}
	options, shares := e.describe(request.Groups, request.Templates), e.shares.Load()
	if shares == nil {
		return choose(options, nil, noticed, nil, nil)
	}
	nodes, err := e.machines.Read()
	if err == nil {
		groups := e.describe(slices.Sorted(maps.Keys(request.Templates)), request.Templates)
		return choose(options, groups, noticed, shares, nodes)
	}
	choice := choose(options, nil, noticed, nil, nil)
	choice.Details = append(choice.Details, "the shares are left out, since the Nodes cannot be read: "+err.Error())
	return choice
}

func (e *Expander) describe(ids []string, templates map[string]*corev1.Node) []option {
	options := make([]option, len(ids))
	for i, id := range ids {
		if n := templates[id]; n != nil {
			options[i].machine = machineOf(n, e.config.GroupLabel)
		}
		options[i].id, options[i].cloudGroup = id, strings.ToLower(id)
	}
	return options
}
