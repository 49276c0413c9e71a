package agent

// Placeholder, to be replaced whole. At hand: a.ProcRoot (run.go defines --proc-root), a.node, a.machine.instance(), a.registry, a.mux ("GET /path"),
// a.events (writes nothing in a dry run), a.checks.set(departure.CheckCgroups, err), a.loop, answer, oneIf.

type containersConfig struct{}

func (a *agent) setUpContainers() error { return nil }
