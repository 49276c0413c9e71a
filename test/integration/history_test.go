//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	command "github.com/nodesteward/nodesteward/internal/command/history"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/test/lab"
)

// history runs the command on the scene's own records.
func (s *scene) history(args ...string) lab.Result {
	s.t.Helper()
	return s.exec(append([]string{"history", "--agent-namespace", s.namespace}, args...)...)
}

// waitHistory waits until the command's output holds all the words.
func (s *scene) waitHistory(args string, words ...string) {
	s.t.Helper()
	var result lab.Result
	s.eventually("history "+args, func() error {
		result = s.history(strings.Fields(args)...)
		return lab.Want(result.Code == 0 && containsAll(result.Stdout, words...), "want %q in %s", words, result)
	})
	s.t.Logf("$ nodesteward history %s\n%s", args, result.Stdout)
}

// waitWorkloadEvent selects Events as kubectl describe does, and wants exactly one from the agent.
func (s *scene) waitWorkloadEvent(kind string, workload metav1.Object, words ...string) {
	s.t.Helper()
	selector := fields.Set{
		"involvedObject.kind": kind, "involvedObject.name": workload.GetName(), "involvedObject.namespace": s.namespace,
		"involvedObject.uid": string(workload.GetUID()), "source": "nodesteward",
	}
	s.eventually("the Event of "+workload.GetName(), func() error {
		list, err := s.Client.CoreV1().Events(s.namespace).List(s.ctx, metav1.ListOptions{FieldSelector: selector.String()})
		must(s.t, err)
		return lab.Want(len(list.Items) == 1 && containsAll(list.Items[0].Type+" "+list.Items[0].Message, words...), "there are %+v", list.Items)
	})
}

func (s *scene) getDeployment(name string) *appsv1.Deployment {
	s.t.Helper()
	d, err := s.Client.AppsV1().Deployments(s.namespace).Get(s.ctx, name, metav1.GetOptions{})
	must(s.t, err)
	return d
}

func TestHistoryExplainsAPodWhenNodeAgentAndEventsAreGone(t *testing.T) {
	s := newScene(t)
	node, spare := s.node("a"), s.node("b")
	here := lab.PreferNode(node)
	s.deployment("slow", 1, here, lab.Grace(10*time.Minute), lab.ExitAfter(time.Second), lab.ReadyAfter(time.Second))
	s.deployment("held", 1, here, lab.Grace(20*time.Second))
	s.deployment("web", 2, here, lab.Grace(2*time.Second))
	s.budget("held", 1)
	s.budget("web", 1)
	s.pod("job", lab.OnNode(node), lab.Grace(2*time.Second), lab.Label(lifespan.DefaultRequestLabel, "3"))
	chat := notifyListen(t)
	// The linger keeps the drain from finishing.
	agent := s.agent(node, "--lb-linger=10m", "--notify-url="+chat.url)
	slow, held := node.Run("slow").Pod.Name, node.Run("held").Pod.Name

	spotNotice(node, 45*time.Second)
	if text := chat.wait(s, 2)[1].text; !containsAll(text, "/slow (had no ready pod for ", "grace cut from 600s to ", "/held (", "budget overridden)",
		"/job (is lost, since it had no controller, lifespan promise broken)") || strings.Contains(text, "/web") {
		t.Errorf("the chat message is %q", text)
	}
	s.waitWorkloadEvent("Deployment", s.getDeployment("slow"), "Warning", node.Name, "spot interruption", slow, "grace cut from 600s")
	s.waitWorkloadEvent("Deployment", s.getDeployment("held"), "Warning", "budget overridden")
	s.waitWorkloadEvent("Deployment", s.getDeployment("web"), "Normal", node.RunsOf("web")[0].Pod.Name, node.RunsOf("web")[1].Pod.Name)
	s.waitHistory("--pod "+held, "Its replacement held-", "was gone after")
	s.waitHistory("--pod "+slow, "Its replacement slow-", "was gone after", "drained")
	for _, run := range node.Runs() {
		if lines := regexp.MustCompile(`pod\W+`+s.namespace+`/`+run.Pod.Name+`\W.*graceGiven`).FindAllString(agent.Logs(), -1); len(lines) != 1 {
			t.Errorf("the log has %q about %s", lines, run.Pod.Name)
		}
	}

	node.PowerOff()
	must(t, s.Client.CoreV1().Nodes().Delete(s.ctx, node.Name, metav1.DeleteOptions{}))
	must(t, s.Client.CoreV1().Events(s.namespace).DeleteCollection(s.ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))

	run, next := node.Run("slow"), spare.Run("slow")
	s.waitHistory("--pod "+s.namespace+"/"+slow, "was evicted at", "spot interruption", fmt.Sprintf("It got %.0fs of its 600s grace period", run.Grace.Seconds()),
		"Its replacement "+next.Pod.Name+" was ready at", "on "+spare.Name, "never finished", node.InstanceID)
	s.waitHistory("--pod "+held, "was deleted at", "disruption budget was overridden", "disruption budget held needs 1")
	s.waitHistory("--pod job", "had been promised the node until", "no controller")
	s.waitHistory("--node "+node.Name, "Step evict done", "deployment/web", "Last write of the record")
	s.waitHistory("--workload deploy/web", node.RunsOf("web")[0].Pod.Name, node.RunsOf("web")[1].Pod.Name)
	s.waitHistory("", node.Name, "drained (record unfinished)", "5 stopped", node.IMDS.Identity().InstanceType)

	var answer command.Result
	result := s.history("--pod", slow, "-o", "json")
	must(t, errors.Join(json.Unmarshal([]byte(result.Stdout), &answer), lab.Want(len(answer.Departures) == 1, "%s", result)))
	pod := answer.Departures[0].Pods[0]
	if !answer.Departures[0].Unfinished || pod.Gone.Before(run.Exited.Truncate(time.Millisecond)) || pod.Replacement.Ready.Before(next.Pod.CreationTimestamp.Time) {
		t.Errorf("the kubelets saw %+v and %+v, and the history has %s", run, next, result)
	}
	if result := s.history("--pod", "slow"); result.Code != 1 || !containsAll(result.Stdout, "goes back to", "--workload "+s.namespace+"/slow") {
		t.Error(result)
	}
}

func TestHistoryOfADrainThatOutlivesItsAgentAndItsNode(t *testing.T) {
	s := newScene(t)
	node, _ := s.node("a"), s.node("b")
	s.service("web", 1, node, template(lab.ReadyAfter(time.Second)))
	set, err := s.Client.AppsV1().StatefulSets(s.namespace).Create(s.ctx, &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: "db"},
		Spec: appsv1.StatefulSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: map[string]string{lab.AppLabel: "db"}}, Template: lab.Template("db", s.pinned(lab.PreferNode(node))...),
		},
	}, metav1.CreateOptions{})
	must(t, err)
	t.Cleanup(func() {
		must(t, s.Client.AppsV1().StatefulSets(s.namespace).Delete(context.WithoutCancel(s.ctx), "db", metav1.DeleteOptions{}))
	})
	s.eventually("db to run", func() error { return lab.Want(node.Run("db").Serving(), "it does not") })
	s.budget("db", 1)
	agent := s.agent(node, "--rebalance-min-age=0s")

	node.IMDS.SetRebalance(time.Now())
	s.waitHistory("", "rebalance", "marked")
	spotNotice(node, 2*time.Minute)
	s.waitHistory("--pod "+node.Run("web").Pod.Name, "Its replacement web-", "before the signal", "Replacement asked for")
	s.waitHistory("--pod db-0", "had not been signalled", "disruption budget db needs 1", "The drain is under way")

	must(t, agent.Restart(s.ctx))
	must(t, s.Client.PolicyV1().PodDisruptionBudgets(s.namespace).Delete(s.ctx, "db", metav1.DeleteOptions{}))
	s.waitHistory("--pod db-0", "was evicted", "Its replacement db-0 was ready", "StatefulSet "+s.namespace+"/db", "Drain finished")
	s.waitWorkloadEvent("StatefulSet", set, "Warning", "db-0", "had no ready pod")
	s.waitWorkloadEvent("Deployment", s.getDeployment("web"), "Normal")

	node.StopKubelet()
	must(t, s.Client.CoreV1().Nodes().Delete(s.ctx, node.Name, metav1.DeleteOptions{}))
	s.waitHistory("--node "+node.InstanceID, "was marked", "Overtaken by a spot interruption", "Node deleted by someone else", "2 stopped", "deployment/web")
	s.waitHistory("", "spot", "rebalance", "has 2 records")

	agent.Kill()
	result := s.exec("cleanup", "--namespace", s.namespace, "--dry-run")
	if !strings.Contains(result.Stdout, "history: would remove the Leases that record departures") {
		t.Error(result)
	}
}

func TestHistoryCorrectsAnEventWhenMorePodsFollow(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.deployment("web", 2, lab.Grace(2*time.Second))
	s.budget("web", 1)
	s.agent(node, "--surge=false")

	// The budget lets one pod go, whose Event is sent when it has waited 30 s for the other.
	spotNotice(node, 2*time.Minute)
	web := s.getDeployment("web")
	s.waitWorkloadEvent("Deployment", web, "Normal")
	asgLiftBudget(s, "web")
	s.waitWorkloadEvent("Deployment", web, node.RunsOf("web")[0].Pod.Name, node.RunsOf("web")[1].Pod.Name)
}

func TestHistoryStaysWithinItsBounds(t *testing.T) {
	s := newScene(t)
	node, leases := s.node("a"), s.Client.CoordinationV1().Leases(s.namespace)
	const shardLabel, limit = "nodesteward.dev/history-shard", history.MaxDrains / 64
	agent := s.agent(node)
	s.pod("web")
	spotNotice(node, 2*time.Minute)
	s.waitHistory("--pod web", "Drain finished")
	agent.Kill()
	own, err := leases.List(s.ctx, metav1.ListOptions{LabelSelector: history.Label})
	must(t, err)
	must(t, leases.Delete(s.ctx, own.Items[0].Name, metav1.DeleteOptions{}))

	// The restarted agent adds its record again, to a shard that is over its limit by then.
	add := func(name string, drained time.Time, ttl time.Duration, shard string) {
		lease, err := history.Record{Node: name, Cause: departure.Spot, Started: time.Now(), DrainStarted: drained, Finished: drained, Updated: time.Now()}.Lease(ttl)
		must(t, err)
		lease.Labels[shardLabel] = shard
		_, err = leases.Create(s.ctx, lease, metav1.CreateOptions{})
		must(t, err)
	}
	shard := own.Items[0].Labels[shardLabel]
	add("oldest", time.Now(), time.Hour, shard)
	add("expired", time.Now(), -time.Minute, "another")
	add("elsewhere", time.Now(), time.Hour, "another")
	add("brief", time.Time{}, time.Hour, shard)
	time.Sleep(time.Second) // creation times are whole seconds
	for i := range limit - 1 {
		add(fmt.Sprint("filler-", i), time.Now(), time.Hour, shard)
	}
	must(t, agent.Start(s.ctx))

	s.eventually("old records to go", func() error {
		list, err := leases.List(s.ctx, metav1.ListOptions{LabelSelector: history.Label})
		must(t, err)
		var others []string
		for _, lease := range list.Items {
			if record, _ := history.ReadSummary(&lease); !strings.HasPrefix(record.Node, "filler-") {
				others = append(others, record.Node)
			}
		}
		return lab.Want(len(list.Items) == limit+2 && slices.Equal(others, []string{"brief", "elsewhere", node.Name}), "there are %d, with %v", len(list.Items), others)
	})
	if result := s.history("--node", "oldest"); result.Code != 1 || !containsAll(result.Stdout, "limit of 4096 drains", "may be missing") {
		t.Error(result)
	}
}

func TestHistoryRefusesBadFlags(t *testing.T) {
	s := newScene(t)
	for _, args := range [][]string{{"--pod", " "}, {"--pod", "shop/"}, {"--workload", "a b"}, {"--since", "yesterday"}, {"--since", "2999-01-01"}, {"web-1"}} {
		if result := s.history(args...); result.Code != 2 || result.Stdout != "" || !strings.Contains(result.Stderr, "--") {
			t.Errorf("%q: %s", args, result)
		}
	}
	if result := s.history(); result.Code != 0 || !strings.Contains(result.Stdout, "The history is empty") {
		t.Error(result)
	}
}
