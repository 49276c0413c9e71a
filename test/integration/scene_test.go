//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
)

// sceneLabel is on a scene's nodes, with its namespace as the value.
const sceneLabel = "lab.nodesteward.dev/scene"

// scene is one test's part of a cluster. Its methods fail the test on an error, and all that they make is removed.
type scene struct {
	*lab.Cluster
	t         *testing.T
	ctx       context.Context
	namespace string
	nodes     []*lab.Node
}

// sceneOn adds a scene to a cluster. The caller decides whether the test is parallel.
func sceneOn(t *testing.T, cluster *lab.Cluster) *scene {
	t.Helper()
	_, err := lab.Binary()
	must(t, err)
	s := &scene{Cluster: cluster, t: t, ctx: t.Context(), namespace: "t-" + lab.RandomSuffix()}
	must(t, cluster.CreateNamespace(s.ctx, s.namespace))
	t.Cleanup(s.remove)
	return s
}

// remove leaves the namespace itself, whose deletion would cost a request for every kind of object.
func (s *scene) remove() {
	if s.Cluster != shared {
		return
	}
	ctx, apps := context.WithoutCancel(s.ctx), s.Client.AppsV1()
	all, now := metav1.ListOptions{}, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
	err := errors.Join(
		apps.Deployments(s.namespace).DeleteCollection(ctx, now, all),
		apps.ReplicaSets(s.namespace).DeleteCollection(ctx, now, all),
		apps.DaemonSets(s.namespace).DeleteCollection(ctx, now, all),
		apps.StatefulSets(s.namespace).DeleteCollection(ctx, now, all),
	)
	for _, node := range s.nodes {
		err = errors.Join(err, node.Remove(ctx))
	}
	if err = errors.Join(err, s.Client.CoreV1().Pods(s.namespace).DeleteCollection(ctx, now, all)); err != nil {
		s.t.Errorf("clean up: %v", err)
	}
}

// node adds a machine named "<namespace>-<name>".
func (s *scene) node(name string, options ...lab.NodeOption) *lab.Node {
	s.t.Helper()
	node, err := s.AddNode(s.ctx, s.namespace+"-"+name, append(options, lab.NodeLabel(sceneLabel, s.namespace))...)
	must(s.t, err)
	s.nodes = append(s.nodes, node)
	return node
}

// agent starts an agent that uses no D-Bus and waits for no balancer, unless flags say so, and waits until it is ready.
func (s *scene) agent(node *lab.Node, flags ...string) *lab.Agent {
	s.t.Helper()
	agent := s.agentWith(node, lab.AgentOptions{Flags: flags})
	must(s.t, agent.WaitReady(s.ctx))
	return agent
}

// agentWith is agent with every option, and waits only until it is live. With a Bus, the D-Bus flags keep their defaults.
func (s *scene) agentWith(node *lab.Node, options lab.AgentOptions) *lab.Agent {
	s.t.Helper()
	base := []string{"--lb-wait=0s", "--lb-linger=0s"}
	if options.Bus == "" {
		base = append(base, "--kubelet-unit=", "--on-shutdown=ignore")
	}
	options.Flags = append(base, options.Flags...)
	if options.Namespace == "" {
		options.Namespace = s.namespace
	}
	agent, err := node.StartAgent(s.ctx, options)
	must(s.t, err)
	s.t.Cleanup(func() {
		agent.Kill()
		if s.t.Failed() {
			s.t.Logf("the log of %s ends:\n%s", node.Name, lab.Tail(agent.Logs(), 60))
			s.logLastRequests(node)
		}
	})
	return agent
}

// waitNamespaceReported is for commands that believe only a namespace which an agent reports. Other scenes' agents report theirs.
func (s *scene) waitNamespaceReported() {
	s.t.Helper()
	s.eventually("an agent to report its namespace", func() error {
		var reported cli.AgentNamespaces
		for _, node := range s.nodes {
			if object, err := node.Get(s.ctx); err == nil {
				reported.Add(object)
			}
		}
		return lab.Want(len(reported) > 0, "none has")
	})
}

// pinned keeps pods to the scene's nodes.
func (s *scene) pinned(options ...lab.PodOption) []lab.PodOption {
	return append([]lab.PodOption{lab.Select(sceneLabel, s.namespace)}, options...)
}

// pod runs a pod that no controller owns, and that a voluntary drain may evict all the same.
func (s *scene) pod(name string, options ...lab.PodOption) *corev1.Pod {
	s.t.Helper()
	return s.barePod(name, append([]lab.PodOption{lab.SafeToEvict()}, options...)...)
}

// barePod runs a pod that no controller owns, and that therefore holds a voluntary drain.
func (s *scene) barePod(name string, options ...lab.PodOption) *corev1.Pod {
	s.t.Helper()
	pod, err := s.RunPod(s.ctx, s.namespace, lab.Pod(name, s.pinned(options...)...))
	must(s.t, err)
	return pod
}

func (s *scene) deployment(name string, replicas int32, options ...lab.PodOption) {
	s.t.Helper()
	must(s.t, s.RunDeployment(s.ctx, s.namespace, lab.Deployment(name, replicas, s.pinned(options...)...)))
}

func (s *scene) daemonSet(name string, options ...lab.PodOption) {
	s.t.Helper()
	must(s.t, s.RunDaemonSet(s.ctx, s.namespace, lab.DaemonSet(name, s.pinned(options...)...)))
}

// budget protects the pods that were made under the name app.
func (s *scene) budget(app string, minAvailable int32) {
	s.t.Helper()
	must(s.t, s.ApplyBudget(s.ctx, s.namespace, lab.Budget(app, minAvailable)))
}

// exec runs a command of the binary as the administrator.
func (s *scene) exec(args ...string) lab.Result {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, lab.Patience)
	defer cancel()
	result, err := s.Exec(ctx, args...)
	must(s.t, err)
	return result
}

func (s *scene) eventually(what string, check func() error) {
	s.t.Helper()
	lab.Eventually(s.t, what, check)
}

func (s *scene) consistently(period time.Duration, what string, check func() error) {
	s.t.Helper()
	lab.Consistently(s.t, period, what, check)
}

func (s *scene) getNode(node *lab.Node) *corev1.Node {
	s.t.Helper()
	object, err := node.Get(s.ctx)
	must(s.t, err)
	return object
}

// waitNode waits until the Node satisfies ok, and returns it.
func (s *scene) waitNode(node *lab.Node, what string, ok func(*corev1.Node) bool) (object *corev1.Node) {
	s.t.Helper()
	s.eventually(what, func() (err error) {
		if object, err = node.Get(s.ctx); err != nil {
			return err
		}
		return lab.Want(ok(object), "the Node has %+v, labels %v and annotations %v", object.Spec, object.Labels, object.Annotations)
	})
	return object
}

func (s *scene) waitNodeDeleted(node *lab.Node) {
	s.t.Helper()
	s.eventually("the Node to be deleted", func() error {
		_, err := node.Get(s.ctx)
		return lab.Want(apierrors.IsNotFound(err), "reading it gives the error %v", err)
	})
}

// waitRecord waits until the Node has a departure record that satisfies ok, and returns it.
func (s *scene) waitRecord(node *lab.Node, what string, ok func(departure.Record) bool) (record departure.Record) {
	s.t.Helper()
	s.waitNode(node, what, func(object *corev1.Node) bool {
		record = departure.Record{}
		return json.Unmarshal([]byte(object.Annotations[departure.RecordAnnotation]), &record) == nil && ok(record)
	})
	return record
}

// waitFinished waits until the departure has no step left.
func (s *scene) waitFinished(node *lab.Node) departure.Record {
	s.t.Helper()
	return s.waitRecord(node, "the departure to finish", func(r departure.Record) bool { return !r.Progress.Finished.IsZero() })
}

// waitSignalled waits until the node's first pod of that name has had SIGTERM.
func (s *scene) waitSignalled(node *lab.Node, app string) lab.PodRun {
	s.t.Helper()
	s.eventually(app+" to be signalled", func() error { return lab.Want(!node.Run(app).Signalled.IsZero(), "it has not been") })
	return node.Run(app)
}

// waitExited waits until the node's first pod of that name has exited.
func (s *scene) waitExited(node *lab.Node, app string) lab.PodRun {
	s.t.Helper()
	s.eventually(app+" to exit", func() error { return lab.Want(!node.Run(app).Exited.IsZero(), "it has not") })
	return node.Run(app)
}

// waitMetric waits until the agent's metric, named without "nodesteward_", has the value.
func (s *scene) waitMetric(agent *lab.Agent, want float64, name string, labels ...string) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("%s%v to be %v", name, labels, want), func() error {
		got, err := agent.Metric(s.ctx, "nodesteward_"+name, labels...)
		return errors.Join(err, lab.Want(got == want, "it is %v", got))
	})
}

// events returns the node's Events, each as "Reason: message".
func (s *scene) events(node *lab.Node) []string {
	s.t.Helper()
	list, err := s.Client.CoreV1().Events("").List(s.ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + node.Name})
	must(s.t, err)
	var events []string
	for _, event := range list.Items {
		events = append(events, event.Reason+": "+event.Message)
	}
	return events
}

// waitEvent waits for one Event that holds all the words.
func (s *scene) waitEvent(node *lab.Node, words ...string) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("an Event with %q", words), func() error {
		events := s.events(node)
		found := slices.ContainsFunc(events, func(event string) bool { return containsAll(event, words...) })
		return lab.Want(found, "there are:\n%s", strings.Join(events, "\n"))
	})
}

// requests returns the API calls of the node's agents.
func (s *scene) requests(node *lab.Node) []lab.Request {
	s.t.Helper()
	requests, err := node.Requests()
	must(s.t, err)
	return requests
}

func (s *scene) logLastRequests(node *lab.Node) {
	requests, err := node.Requests()
	var lines []string
	for _, request := range requests[max(len(requests)-40, 0):] {
		lines = append(lines, request.At.Format("15:04:05.000 ")+request.String())
	}
	s.t.Logf("its last requests (%v):\n%s", err, strings.Join(lines, "\n"))
}

// waitSilent waits until the node's agent has made no API call for that long.
func (s *scene) waitSilent(node *lab.Node, long time.Duration) {
	s.t.Helper()
	s.eventually(long.String()+" without an API request", func() error {
		requests := s.requests(node)
		last := requests[len(requests)-1]
		return lab.Want(time.Since(last.At) > long, "the last is %v", last)
	})
}

func containsAll(text string, words ...string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}
