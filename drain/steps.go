package drain

import (
	"github.com/nodesteward/nodesteward/internal/departure"
)

// table is a drain, from top to bottom. A step's run ends before the next one starts, unless it has a wait.
// Its keep goes on for as long as the plan does, and its undo runs when the step no longer applies. If a
// required step fails, a voluntary drain gives up. A deadline skips no step, but cuts each wait short.
// A quiet step leaves no result on the Node. Any other is taken once, unless a change under redo has come since.
func table(s steps) []step {
	return []step{
		// In the queue, the node keeps its pods and its traffic.
		{name: "hold-hook", quiet: true, when: hookWaits, keep: s.hook.sendHeartbeats,
			does: "Sends heartbeats to the lifecycle hook until it is completed."},
		{name: "window", quiet: true, queued: true, when: windowClosed, run: waitForNewPlan,
			does: "Waits for `--window` to open."},
		{name: "check", quiet: true, queued: true, when: undoable, run: s.check.waitUntilUnprotected, required: true,
			does: "Waits until no promise or annotation protects a pod or the node, every pod has a controller, " +
				"and no inhibitor blocks a reboot."},
		{name: "slot", quiet: true, queued: true, when: always, run: s.slot.acquire, required: true,
			rechecks: []departure.Step{"check"}, keep: s.slot.renew, undo: s.slot.giveBack,
			does: "Waits for a fleet slot, unless a deadline is near. A voluntary drain also waits out a pause, " +
				"and a replacement waits while the node has a local volume."},
		{name: departure.StepLaunch, queued: true, when: launchesFirst, run: s.launch.launch, required: true, undo: s.launch.undo,
			does: "Launches the new instance in the same zone, and waits until its node takes pods and has this one's daemons."},
		{name: "start", quiet: true, queued: true, when: always, run: s.slot.leaveQueue,
			does: "Leaves the queue."},

		// From here on, the node is leaving.
		{name: departure.StepMark, when: always, run: s.mark.wait, wait: s.mark.headStart, required: true,
			does: "Cordons, taints and labels the Node, in one write. The marks go when the record does."},
		{name: departure.StepBalancers, when: always, run: s.balancers.leave, wait: noWait, undo: s.balancers.rejoin,
			does: "Leaves the load balancers, beside the steps that follow."},
		{name: departure.StepWorkloads, when: undoable, run: s.confirm.noteWorkloads, required: true,
			does: "Notes the node's workloads, how many available pods each has, and its ready DaemonSets."},
		{name: "surge", quiet: true, when: always, keep: s.surge.serve, undo: s.surge.undo,
			does: "Starts the pods' replacements where it can, and holds each pod until its workload can spare it."},
		{name: departure.StepEvict, when: always, run: s.pods.waitUntilGone, keep: s.pods.evict, required: true, redo: departure.NewDemand,
			does: "Lets Jobs finish, and evicts the pods tier by tier."},
		{name: departure.StepVolumes, when: podsGone, run: s.pods.waitForVolumes, required: true, redo: departure.NewDemand,
			does: "Waits until the evicted pods' volumes are detached."},
		{name: departure.StepBeforeStop, when: hasBeforeStop, run: s.host.runBeforeStop,
			does: "Runs `--before-stop-unit` for up to `--before-stop-timeout`."},
		{name: "report", quiet: true, when: not(goesDown, "`drain`, `retire`"), run: s.pods.report,
			does: "Reports the outcome."},
		{name: departure.StepLinger, when: always, run: s.balancers.linger,
			does: "Keeps forwarding traffic until `--lb-linger` after the mark."},
		{name: "confirm", quiet: true, when: goesDown, run: s.confirm.wait, required: true, rechecks: []departure.Step{departure.StepEvict},
			does: "Waits until the noted workloads are ready elsewhere, the node is still empty, and the fleet is not paused."},
		{name: departure.StepReplace, when: replacing, run: s.group.replace, required: true, rechecks: []departure.Step{"slot"},
			does: "Has the group terminate the instance, and keeps the fleet slot until the new node has all that this one carried."},
		{name: "shrink", quiet: true, when: retiring, run: s.group.shrink,
			does: "Has the group terminate the instance without replacing it, if its successor has been launched already."},
		{name: "report", quiet: true, when: goesDown, run: s.pods.report,
			does: "Reports the outcome."},
		{name: "release-slot", quiet: true, when: freesSlot, run: s.slot.release,
			does: "Frees the fleet slot."},
		{name: "release-slot", quiet: true, when: plainRequest, keep: s.confirm.releaseOnceMoved,
			does: "Frees the fleet slot once the noted workloads are ready elsewhere, beside the steps that follow."},
		{name: "notify", quiet: true, when: always, run: s.finish.flushNotifications,
			does: "Waits up to 2 s for the notification, the history and the workloads' Events."},
		{name: departure.StepReboot, when: rebooting, run: s.reboot.reboot, required: true,
			redo: departure.NewBoot, rechecks: []departure.Step{"slot"},
			does: "Reboots the host once nothing inhibits that, and keeps the fleet slot until the node is back with all that it carried."},
		{name: "autoscaler", quiet: true, when: reclaimed, run: s.autoscaler.wait,
			does: "Where cluster-autoscaler runs, waits until 15 s before the deadline, so that the deleted Node holds back no scale-up."},
		{name: departure.StepKubelet, when: retiring, run: s.host.stopKubelet, undo: s.host.startKubelet,
			redo: departure.NewRun, rechecks: []departure.Step{departure.StepEvict, departure.StepVolumes},
			does: "Arms a timer that would start the kubelet again, and stops the kubelet of an empty node."},
		{name: departure.StepDelete, when: retiring, run: s.finish.deleteNode,
			does: "Deletes the Node, once the kubelet is seen stopped."},
		{name: departure.StepHook, when: hookWaits, run: s.hook.complete, redo: departure.NewTargetState,
			does: "Completes the lifecycle hook, whatever failed before."},
		{name: "finish", quiet: true, when: always, run: s.finish.save, keep: s.confirm.giveUpIfStillUp,
			does: "Records the end. A node that is not terminated or rebooted as agreed goes back into service."},
	}
}

// condition says when a step applies, in words for the manual and in code.
type condition struct {
	text  string
	holds func(*run) bool
}

var (
	always        = condition{"Always", func(*run) bool { return true }}
	windowClosed  = condition{"An automatic drain, outside `--window`", func(r *run) bool { return r.WindowClosed }}
	undoable      = condition{"Voluntary, with no deadline", (*run).MayGiveUp}
	podsGone      = condition{"The pods are gone", func(r *run) bool { return r.result(departure.StepEvict) == nil }}
	hasBeforeStop = condition{"`--before-stop-unit` is set", func(r *run) bool { return r.beforeStopTimeout > 0 }}
	replacing     = condition{"`replace`", func(r *run) bool { return r.Action == departure.Replace }}
	rebooting     = condition{"`reboot`", func(r *run) bool { return r.Action == departure.Reboot }}
	goesDown      = condition{"`replace`, `reboot`", func(r *run) bool { return r.Action.ReplacesOrReboots() }}
	retiring      = condition{"`retire`", func(r *run) bool { return r.Action == departure.Retire }}
	reclaimed     = condition{"`retire` on a spot notice", func(r *run) bool { return r.retiresOnSpot() && !r.holdsHook() }}
	hookWaits     = condition{"The group terminates, under `--asg-hook`", (*run).holdsHook}
	launchesFirst = condition{"`replace`, voluntary and with no deadline", func(r *run) bool {
		return r.Action == departure.Replace && r.MayGiveUp() && r.launchFirst && r.Cause != departure.Surplus
	}}
	// A node that the agent drained by itself keeps its slot while it is out, or the whole fleet would follow.
	freesSlot = condition{"A request with a deadline, a termination, `retire` on a spot notice, a surplus node", func(r *run) bool {
		return r.Terminating || r.Cause == departure.Surplus || r.retiresOnSpot() || r.drainsOnRequest() && !r.MayGiveUp()
	}}
	plainRequest = condition{"A request to drain, with no deadline", func(r *run) bool { return r.drainsOnRequest() && r.MayGiveUp() }}
)

func (r *run) retiresOnSpot() bool { return r.Action == departure.Retire && r.Cause == departure.Spot }

func (r *run) drainsOnRequest() bool {
	return r.Request != "" && !r.InRoll() && !r.Action.ReplacesOrReboots()
}

func not(c condition, text string) condition {
	return condition{text, func(r *run) bool { return !c.holds(r) }}
}

// steps holds the code of the steps. Each type has a file, and is given only the parts that it uses.
type steps struct {
	check      checkStep
	slot       slotSteps
	launch     launchSteps
	mark       markStep
	balancers  balancerSteps
	pods       podSteps
	surge      surgeSteps
	host       hostSteps
	confirm    confirmSteps
	group      groupSteps
	reboot     rebootStep
	autoscaler autoscalerStep
	hook       hookSteps
	finish     finishSteps
}

func (c *Controller) newSteps(r *run) steps {
	check := checkStep{r, c.Node, c.Pods, c.Group, c.Host}
	slot := slotSteps{r, c.Slots, check, c.GroupLabel}
	pods := podSteps{r, c.newEvictor(r), c.Node, c.Pods}
	return steps{
		check:      check,
		slot:       slot,
		launch:     launchSteps{r, c.newLaunchUndo(), c.Recovery, check},
		mark:       markStep{r},
		balancers:  balancerSteps{r, c.Balancers, c.BalancerWait, c.Linger},
		pods:       pods,
		surge:      surgeSteps{r, c.surges},
		host:       hostSteps{r, c.Host, c.StopKubelet, pods, c.Group},
		confirm:    confirmSteps{r, c.Recovery, pods, slot, c.SurgeTimeout},
		group:      groupSteps{r, c.Group, c.Launcher, c.Launches, slot},
		reboot:     rebootStep{r, c.Host, c.BootID, slot},
		autoscaler: autoscalerStep{r, c.FindAutoscaler},
		hook:       hookSteps{r, c.Group, &c.heartbeats},
		finish:     finishSteps{r, c.Node, c.Departed, c.recovered},
	}
}

// Steps returns the names of the steps that a plan takes under the agent's default settings, in order.
// A nil plan gives the steps of every plan.
func Steps(plan *departure.Plan) (names []departure.Step) {
	if plan != nil {
		return (&run{runKey: runKey{Plan: *plan}, launchFirst: true}).applicable()
	}
	for _, s := range table(steps{}) {
		names = append(names, s.name)
	}
	return names
}
