//go:build integration

package integration

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/dbusfake"
)

func TestFlagsMistakesGiveOneLineAndExitTwo(t *testing.T) {
	t.Parallel()
	const node, endpoint = "--node-name=a", "--imds-endpoint=none"
	valid := func(flags ...string) []string { return append([]string{node, endpoint}, flags...) }
	for name, c := range map[string]struct {
		args, env []string
		// want is the flag's name and a right value.
		want []string
	}{
		"no node name":       {args: []string{endpoint}, want: []string{"--node-name", "such as"}},
		"no endpoint":        {args: []string{node}, want: []string{"--imds-endpoint", "ec2", "none"}},
		"endpoint":           {args: valid("--imds-endpoint=127.0.0.1:1"), want: []string{"--imds-endpoint", "http://"}},
		"no cluster":         {args: valid(), want: []string{"--kubeconfig", "such as"}},
		"absent kubeconfig":  {args: valid("--kubeconfig=absent"), want: []string{"--kubeconfig", "absent"}},
		"no unit":            {args: valid("--lb-wait=30"), want: []string{"--lb-wait", "90s"}},
		"negative":           {args: valid("--lb-linger=-1s"), want: []string{"--lb-linger", "90s"}},
		"zero":               {args: valid("--drain-timeout=0"), want: []string{"--drain-timeout", "1h"}},
		"daemonset":          {args: valid("--wait-for-daemonset=dns"), want: []string{"--wait-for-daemonset", "kube-system/"}},
		"senseless action":   {args: valid("--on-spot=replace"), want: []string{"--on-spot", "retire"}},
		"address":            {args: valid("--listen=9873"), want: []string{"--listen", "127.0.0.1:9873"}},
		"share":              {args: valid("--max-concurrent=many"), want: []string{"--max-concurrent", "10%"}},
		"window":             {args: valid("--window=weekdays"), want: []string{"--window", "09:00"}},
		"ambiguous window":   {args: valid("--window=9-5"), want: []string{"--window", "09:00-17:00", "09:00-05:00"}},
		"hook, no metadata":  {args: valid("--asg-hook=drain"), want: []string{"--asg-hook", "--imds-endpoint=ec2"}},
		"unknown flag":       {args: valid("--lb-wiat=1s"), want: []string{"--lb-wiat", "--help"}},
		"stray argument":     {args: valid("--dry-run", "true"), want: []string{`"true"`, "usage"}},
		"variable":           {args: valid(), env: []string{"NODESTEWARD_LB_WAIT=soon"}, want: []string{"NODESTEWARD_LB_WAIT", "90s"}},
		"control characters": {args: valid("--on-spot=a\nb\x1b[2J"), want: []string{"--on-spot", "retire"}},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := lab.Binary()
			must(t, err)
			ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
			defer cancel()
			result, err := lab.Exec(ctx, c.env, slices.Concat([]string{"run"}, c.args)...)
			must(t, err)
			oneLine := strings.Count(result.Stderr, "\n") == 1 && result.Stdout == "" && !strings.Contains(result.Stderr, "\x1b")
			if result.Code != 2 || !oneLine || !containsAll(result.Stderr, c.want...) {
				t.Errorf("want exit 2 and one line with %q, got %v", c.want, result)
			}
		})
	}
}

func TestFlagsAreReadAsPeopleWriteThem(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	agent := s.agentWith(node, lab.AgentOptions{
		Flags: []string{"--node-name= " + node.Name + "\n", "--imds-endpoint=" + node.IMDS.URL + "/ ", "--on-asg=Retire"},
		Env:   []string{"NODESTEWARD_ASG_DEADLINE= 7d\n", "NODESTEWARD_DRY_RUN=No", "NODESTEWARD_ON_ASG=ignore"},
	})
	must(t, agent.WaitReady(s.ctx))

	node.IMDS.SetTargetState("Terminated")
	record := s.waitRecord(node, "a departure", func(departure.Record) bool { return true })
	if record.Action != departure.Retire || record.Deadline.Sub(record.Since) != 7*24*time.Hour {
		t.Errorf("want the flag to beat its variable, and a deadline of 7 days; got %+v", record.Plan)
	}
}

func TestFlagsNameUnitsAsSystemctlDoes(t *testing.T) {
	s := newScene(t)
	bus := dbusfake.ForTest(t)
	bus.AddUnit("snap.microk8s.daemon-kubelite.service", dbusfake.Unit{Active: true})
	bus.AddUnit("flush.target", dbusfake.Unit{})
	agent := s.agentWith(s.node("a"), lab.AgentOptions{
		Bus: bus.Address, Flags: []string{"--kubelet-unit=snap.microk8s.daemon-kubelite", "--before-stop-unit=flush.target"},
	})
	s.waitMetric(agent, 1, "check_ok", "check="+departure.CheckSystemd)
}

func TestFlagsATakenPortStopsNoDrain(t *testing.T) {
	s := newScene(t)
	node := s.node("a")
	s.pod("app")
	agent, err := node.NewAgent(lab.AgentOptions{Flags: []string{"--kubelet-unit=", "--on-shutdown=ignore"}})
	must(t, err)
	squatter, err := net.Listen("tcp", agent.Address)
	must(t, err)
	defer squatter.Close()
	must(t, agent.Authorize(s.ctx))
	must(t, agent.Launch())

	deadline := spotNotice(node, 2*time.Minute)
	spotSignalledInTime(t, s.waitSignalled(node, "app"), deadline)
	s.eventually("the log to name the cause", func() error {
		return lab.Want(strings.Contains(agent.Logs(), "address already in use"), "it has:\n%s", agent.Logs())
	})
	must(t, squatter.Close())
	must(t, agent.WaitReady(s.ctx))
}
