// Package drain carries out a node's departure, and undoes it. The table in steps.go is the whole order.
//
// A Controller turns notices into a plan with the pure policy, and keeps one run going for that plan.
// Every step can be repeated, so a changed plan is handled like a crash: the run is cancelled, and a
// new one starts from the record.
//
// A Controller works through parts that only package agent can supply. Other programs call agent.Run.
package drain

import (
	"context"
	"io"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/eviction"
	"github.com/nodesteward/nodesteward/internal/fleet"
	"github.com/nodesteward/nodesteward/internal/surge"
)

// Config is a Controller's settings and the parts that it works through.
type Config struct {
	Policy departure.Policy
	// Self is the agent's own pod, which is never evicted.
	Self types.NamespacedName
	// BalancerWait holds the pods that take balancer traffic. Linger holds the node itself.
	BalancerWait, Linger time.Duration
	// BeforeStopTimeout bounds --before-stop-unit. Zero means that there is no such unit.
	BeforeStopTimeout time.Duration
	// StopKubelet turns on the steps that stop the kubelet and delete the Node.
	StopKubelet bool
	// Surge starts replacements before evictions.
	Surge        bool
	SurgeTimeout time.Duration
	// LaunchFirst has a voluntary replacement launch the new machine before it drains the old one.
	LaunchFirst bool
	// GroupLabel names the node's group. If it is empty, the usual labels do.
	GroupLabel string
	// BootID is the kernel's.
	BootID string
	// Preview, if set, receives each drain's plan in place of the drain.
	Preview io.Writer

	Node      ownNode
	Pods      podAPI
	Workloads surge.API
	Turns     fleet.Turns
	Recovery  recoveryChecker
	Promises  promises
	Slots     slots
	Group     cloud.Group
	Host      host
	Departed  departed
	Reporter  reporter
	Launcher  cloud.Launcher // nil if the cloud cannot launch a machine on demand
	Launches  launches
	Balancers cloud.Balancers // nil if none is left directly
	Inhibitor inhibitor       // nil if shutdowns are not delayed
	// FindAutoscaler, if set, reports whether cluster-autoscaler runs.
	FindAutoscaler func(context.Context) (bool, error)
	// Terms says what a stored notice means on this cloud.
	Terms func(departure.Notice) departure.Terms

	// Now is the wall clock, which may jump.
	Now func() time.Time
	Log *slog.Logger
}

type ownNode interface {
	eviction.Cache
	Node() *corev1.Node
	SetUrgent(on bool)
	Update(ctx context.Context, change func(*corev1.Node) error) error
	Delete(ctx context.Context, uid types.UID) error
}

type podAPI interface {
	eviction.API
	Attachments(ctx context.Context, staying []*corev1.Pod) ([]string, error)
	Attached(ctx context.Context, name string) (bool, error)
	LocalVolumes(ctx context.Context, nodes ...*corev1.Node) ([]eviction.LocalVolume, error)
}

type recoveryChecker interface {
	Note(ctx context.Context, pods []*corev1.Pod) ([]departure.Workload, error)
	Moved(ctx context.Context, carried departure.Carried, action departure.Action) error
}

// launches is the cluster's side of a machine that is launched first.
type launches interface {
	NoteLaunch(ctx context.Context, launch departure.Launch, ownInstance string) error
	NoteShrinking(ctx context.Context, token string) error
	OrphanLaunch(ctx context.Context, launch departure.Launch, surplus bool) error
	NameSurplus(ctx context.Context, orphan fleet.Launch, id string) error
	Launches(ctx context.Context) ([]fleet.Launch, error)
	EndLaunch(ctx context.Context, token string) error
	EndOrphan(ctx context.Context, orphan fleet.Launch) error
	FindNode(ctx context.Context, id, zone string) (*corev1.Node, error)
	// Node returns nil if a Node is Ready, with the carried daemons started since then.
	Node(ctx context.Context, carried departure.Carried, n *corev1.Node, since time.Time, settle time.Duration) error
	// PodsOn lists another node's pods.
	PodsOn(ctx context.Context, node string) ([]*corev1.Pod, error)
}

type promises interface {
	// Promised returns the time until which a pod was promised its node, or zero.
	Promised(pod *corev1.Pod) time.Time
}

type slots interface {
	Acquire(ctx context.Context, claim fleet.Claim) error
	Resume(ctx context.Context) error
	Release(ctx context.Context) error
	HandOver(ctx context.Context, to fleet.Successor) error
	UndoHandOver(ctx context.Context) error
	Paused(ctx context.Context) (bool, error)
	Halt(ctx context.Context, roll string, group fleet.Group, failure departure.Failure) error
	CheckReboot(ctx context.Context, own *corev1.Node) error
}

type host interface {
	RunBeforeStop(ctx context.Context) error
	ArmRestart(ctx context.Context, after time.Duration) error
	StopKubelet(ctx context.Context) error
	StartKubelet(ctx context.Context) error
	CanReboot(ctx context.Context) error
	// Inhibitors says who blocks a shutdown, or returns "".
	Inhibitors(ctx context.Context) (string, error)
	Reboot(ctx context.Context) error
}

type inhibitor interface{ Release() }

// departed keeps a record after its Node is deleted.
type departed interface {
	Save(ctx context.Context, record *departure.Record) error
	Load(ctx context.Context) (*departure.Record, error)
}

// reporter sends Events, metrics and notifications, and keeps the history. Only Flush may block.
type reporter interface {
	// Event takes corev1.EventTypeNormal or corev1.EventTypeWarning.
	Event(eventType, reason, message string)
	Noticed(notice departure.Notice)
	// Decided follows each decision, which follows each change of the state. It comes before the run of a new plan.
	Decided(before, after departure.State, now time.Time)
	Started(record *departure.Record)
	StepEnded(step departure.Step, result departure.StepResult, took time.Duration)
	PodSignalled(signal eviction.Signal)
	// SurgeEnded takes no time for a surge that never began, or that an earlier run began.
	SurgeEnded(pod *corev1.Pod, outcome surge.Outcome, took time.Duration, why string)
	// Finished takes a record whose progress has an outcome.
	Finished(record *departure.Record)
	Flush(ctx context.Context)
}
