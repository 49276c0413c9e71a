package agent

import (
	"errors"
	"fmt"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/startup"
)

// StartupConfig holds --wait-for-daemonset and --startup-timeout.
type StartupConfig = startup.Config

func (a *agent) setUpStartup(api *kube.Client) error {
	a.gate = startup.New(a.Startup, startup.Host{
		Node: a.node, DaemonSets: api.DaemonSets, Booted: a.machine.Booted,
		AgentReady: a.answersNotices, AgentChanged: a.checks.changed.Next,
		Check: func(err error) { a.checks.set(startup.Check, err) },
		Event: func(eventType, reason, message string) { a.event(eventType, reason, message) },
		Log:   a.Log,
	})
	a.loop(a.gate.Run)
	return a.registry.Register(a.gate)
}

// answersNotices returns why a notice would go unanswered, or nil.
func (a *agent) answersNotices() error {
	if a.DryRun != nil {
		return errors.New("it runs with --dry-run")
	}
	for _, check := range a.checks.list() {
		if check.RequiredForReadiness() && !check.OK {
			return fmt.Errorf("it is not watching for notices: %s: %s", check.Name, check.Problem)
		}
	}
	return nil
}
