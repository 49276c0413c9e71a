package surge

// action is what is done about a pod.
type action int

const (
	wait     action = iota
	detach          // take it from its ReplicaSet, which then starts a replacement
	takeTurn        // ask the fleet for the right to leave its workload short
	evict           // let it go
	giveBack        // return it to its ReplicaSet, and if the node stays, remove its mark
	release         // return it to its ReplicaSet, to be evicted with no replacement
	endHold         // let other tools evict it
	giveUp          // end the drain
)

// Outcome is how a pod's surge ended.
type Outcome string

// The outcomes.
const (
	Replaced Outcome = "replaced"  // its replacement was available in time
	TimedOut Outcome = "timed-out" // its last moment or --surge-timeout came first
	Blocked  Outcome = "blocked"   // the old pod itself kept its replacement from starting
	Refused  Outcome = "refused"   // a call that the surge needs was refused, or kept failing
	Undone   Outcome = "undone"    // the drain ended, or the Deployment took the pod back
)

// Outcomes lists every outcome.
func Outcomes() []Outcome { return []Outcome{Replaced, TimedOut, Blocked, Refused, Undone} }

// reason explains an action. The outcome is set if the action ends a surge.
type reason struct {
	outcome Outcome
	text    string
}

// terms is what the node's drain asks of one pod.
type terms struct {
	// leaving is false if the node stays, so that each surge is undone.
	leaving bool
	// protects is set if the pod's workload must not be made worse. allowsDowntime is set if someone has lifted that.
	protects, allowsDowntime bool
	hasDeadline              bool
	// reboots is set if the node comes back.
	reboots bool
	// othersDrain is set if another tool drains the node, and has asked for the pod's eviction.
	othersDrain bool
}

// replacement is what has become of a surged pod's replacement, short of being available.
type replacement int

const (
	notStarted  replacement = iota // it is not created, or no container of it runs
	settling                       // it is ready, but not yet for minReadySeconds
	neverReady                     // it runs, and may want the old pod's lock
	noRoom                         // a node would fit if it had more of some resource
	noQuota                        // a ResourceQuota refuses it
	unplaceable                    // no node fits, for any other reason
	failing                        // it crashes, or its image or configuration is missing
)

// budget is what the pod's PodDisruptionBudget allows.
type budget int

const (
	budgetUnread budget = iota
	noBudget
	budgetOpen
	budgetClosed
)

// turn says who in the fleet may leave the workload short.
type turn int

const (
	turnUnread turn = iota
	noTurn          // no drain has touched the workload
	turnOver        // it has recovered from the last pod that had the turn
	ownTurn
	nodesTurn // another pod of this node has it, and the workload has not recovered
	othersTurn
)

// view is all that is seen of one pod and its workload.
type view struct {
	// The pod. deleted is set if it stops for another cause than an eviction, or its ReplicaSet may have meant to delete it.
	ready, stopping, deleted   bool
	marked, detached, released bool
	// held is set while its mark keeps other tools from evicting it. holdOver is set once such a tool can wait no longer.
	held, holdOver bool
	// orphaned is set for a surged pod whose Deployment has just gone, and that has no other yet.
	orphaned bool
	// cannotPatch is set once a patch has been refused, and cannotEvict once an undo's eviction has.
	cannotPatch, cannotEvict bool

	// unread says why the rest is not known. hopeless is set if waiting will not change that.
	unread   string
	hopeless bool

	// unseen is set while its ReplicaSet may have yet to see that it exists.
	unseen bool
	// cannotSurge says why the pod gets no replacement first. notYet says why a surge must not start just now.
	cannotSurge, notYet string
	// othersAvailable counts the workload's available pods apart from this one. allowance is the workload's own.
	wanted, othersAvailable, allowance int
	// countedWanted is set if wanted is not the workload's own word. noneReady is set if it has had no ready pod in this drain.
	countedWanted, noneReady bool
	// shortfall describes those counts.
	shortfall string

	// recovering is set before a surge if the workload is short, and has a pod that is starting.
	recovering bool
	// spare is set if the Deployment would be no shorter without the pod than it was before the surge.
	spare bool
	// queued is set while a surged pod of this node comes before it. That one may have a spare, and go at any moment.
	queued bool
	replacement
	// missing is set while the ReplicaSet has yet to create a pod. noVerdict is set until it or the scheduler has said anything.
	missing, noVerdict bool
	// inTheWay is set if the old pod itself keeps its replacement out. mustShare is set if its siblings here
	// can only come back together.
	inTheWay, mustShare bool
	// waitingFor describes the replacement.
	waitingFor string

	budget
	// miscounted is set if the budget counts the workload's replicas twice while the pod is detached, and so refuses its eviction.
	miscounted bool
	turn
	// turnNote says who has the turn, or why it or the budget is not known.
	turnNote string

	// waited is set once --surge-timeout has passed, and stalled once it has passed since the workload last made progress.
	// lastMoment is set if a deadline leaves no more time.
	waited, stalled, lastMoment bool
	// early is set while the pod could not be evicted anyway, because those of an earlier tier are left.
	early bool
}

// next says what to do about a pod. It keeps nothing from one call to the next.
func next(seen view, terms terms) (action, reason) {
	action, why := decide(seen, terms)
	// In another tool's drain the agent evicts only a pod that has been replaced. That tool evicts the rest, if it still wants to.
	leftToOthers := terms.othersDrain && action == evict && !(seen.detached && seen.spare && !seen.cannotEvict)
	switch {
	case seen.held && !seen.stopping && !seen.cannotPatch && (leftToOthers || action == wait && seen.holdOver):
		return endHold, why
	case leftToOthers:
		return wait, why
	}
	return action, why
}

func decide(seen view, terms terms) (action, reason) {
	switch {
	case seen.stopping && seen.detached && seen.deleted && !seen.cannotPatch:
		// Its ReplicaSet may have sent the deletion, and makes no pod until it has seen one of its own go.
		return giveBack, reason{Undone, "something else has deleted it"}
	case seen.stopping:
		return wait, reason{}
	case !terms.leaving:
		return undo(seen)
	case seen.detached && seen.spare:
		// Once a pod is back in its ReplicaSet, the Deployment's controller may spend the same spare.
		return evict, reason{Replaced, "its replacement is available"}
	case seen.wanted == 0 && seen.detached && seen.unread == "" && !seen.orphaned && !seen.cannotPatch:
		// Its ReplicaSet then deletes it, whereas a budget over no replicas refuses every eviction.
		return giveBack, reason{Undone, "its Deployment wants no pods"}
	case seen.lastMoment:
		return letGo(seen, reason{TimedOut, "the time is up, and " + seen.obstacle()})
	case seen.unread != "" && !terms.protects && (seen.hopeless || seen.waited && !terms.hasDeadline):
		return letGo(seen, reason{Refused, "it does not surge: " + seen.unread})
	case seen.unread != "":
		return hold(seen, terms, seen.unread)
	case seen.orphaned:
		return wait, reason{text: "its Deployment is gone, and another may adopt it"}
	case seen.wanted == 0:
		return evict, reason{text: "its workload wants no pods"}
	case seen.unseen:
		return hold(seen, terms, "its ReplicaSet has yet to see it, and would not replace it")
	case seen.cannotSurge != "":
		return withoutSurge(seen, terms)
	case !seen.ready:
		return unready(seen, terms)
	case seen.detached || seen.released:
		return withoutReplacement(seen, terms)
	case seen.notYet != "":
		return hold(seen, terms, seen.notYet)
	case seen.recovering && terms.protects && seen.turn == turnUnread:
		return hold(seen, terms, seen.turnNote) // the mark has to know whether a drain has left it short
	}
	return detach, reason{text: "it waits for its replacement"}
}

// undo ends the surge of a pod whose node stays. A ReplicaSet with too many pods deletes an unready one first.
// Of two ready pods it might delete either, so a pod that has been replaced is evicted instead.
func undo(seen view) (action, reason) {
	switch {
	case !seen.marked:
		return wait, reason{}
	case seen.detached && seen.unread != "" && !seen.hopeless:
		return wait, reason{text: seen.unread}
	case seen.detached && seen.spare && !seen.cannotEvict:
		return evict, reason{text: "its replacement is already ready"}
	}
	return giveBack, reason{outcome: Undone}
}

// withoutSurge is for a pod that gets no replacement first. Its workload loses one pod at a time, while the others are available.
func withoutSurge(seen view, terms terms) (action, reason) {
	why := reason{text: "it does not surge: " + seen.cannotSurge}
	switch {
	case seen.detached && !seen.cannotPatch:
		return release, reason{Undone, why.text}
	case !terms.protects, seen.wanted == 1 && !seen.countedWanted, seen.budget == budgetOpen, seen.budget == budgetClosed:
		return evict, why
	case seen.budget == budgetUnread, seen.turn == turnUnread, seen.turn == nodesTurn, seen.turn == othersTurn:
		return hold(seen, terms, seen.turnNote)
	case seen.wanted == 1, seen.noneReady && seen.turn == noTurn:
		return evict, why
	case seen.othersAvailable < seen.wanted-1:
		return hold(seen, terms, seen.shortfall)
	}
	return inTurn(seen, terms, why)
}

// unready is for a pod that could surge, but serves nothing. It stays only if a drain's last eviction may be the cause.
func unready(seen view, terms terms) (action, reason) {
	inDoubt := seen.turn == turnUnread || seen.turn == nodesTurn || seen.turn == othersTurn
	if terms.protects && inDoubt {
		return hold(seen, terms, seen.turnNote)
	}
	return letGo(seen, reason{Undone, "it does not surge: it is not ready"})
}

// withoutReplacement is for a surged pod whose replacement is not available.
func withoutReplacement(seen view, terms terms) (action, reason) {
	waiting := reason{text: seen.waitingFor}
	blocked, timedOut := reason{Blocked, "it is in the way: " + seen.waitingFor}, reason{TimedOut, "the time is up, and " + seen.waitingFor}
	switch {
	case terms.protects:
	case seen.released, seen.inTheWay, seen.replacement == noQuota, terms.allowsDowntime && seen.replacement >= noRoom:
		return letGo(seen, blocked)
	case seen.waited && !terms.hasDeadline:
		return letGo(seen, timedOut)
	default:
		return wait, waiting
	}

	isLast := seen.othersAvailable == 0
	if isLast {
		seen.waitingFor = "it is the last ready pod, and " + seen.waitingFor
	}
	switch {
	case !seen.waited && !seen.released, seen.replacement == settling:
		return wait, waiting
	case seen.replacement == failing, seen.replacement == notStarted && !seen.released:
		return hold(seen, terms, seen.waitingFor)
	case seen.replacement == unplaceable && (terms.reboots || seen.inTheWay):
		if seen.mustShare && seen.turn == nodesTurn {
			return letGo(seen, blocked)
		}
		return inTurn(seen, terms, blocked)
	case seen.queued:
		return wait, waiting
	case seen.budget == budgetUnread, seen.turn == turnUnread:
		return hold(seen, terms, seen.turnNote)
	case isLast && seen.allowance < seen.wanted:
		return hold(seen, terms, seen.waitingFor)
	case seen.budget == budgetClosed:
		return hold(seen, terms, "its budget allows no disruption, and "+seen.waitingFor)
	case seen.budget == noBudget && seen.wanted-seen.othersAvailable > seen.allowance:
		return hold(seen, terms, "its maxUnavailable allows no further pod to be down, and "+seen.waitingFor)
	}
	return inTurn(seen, terms, timedOut)
}

// inTurn lets a pod go once it has its workload's turn.
func inTurn(seen view, terms terms, why reason) (action, reason) {
	switch {
	case seen.turn == ownTurn:
		return letGo(seen, why)
	case seen.early:
		return wait, reason{text: "it waits for the pods that go before it"} // with the turn, it would hold up its siblings
	case seen.turn == noTurn, seen.turn == turnOver:
		return takeTurn, reason{text: "it asks for its workload's turn"}
	}
	return hold(seen, terms, seen.turnNote)
}

// letGo has the pod evicted. A ReplicaSet that cannot create a pod backs off, and only the end of one of its own pods wakes it.
func letGo(seen view, why reason) (action, reason) {
	if seen.detached && (seen.missing || seen.miscounted) && !seen.cannotPatch {
		return release, why
	}
	return evict, why
}

// hold keeps the pod. A time-out ends the drain, and never the protection.
func hold(seen view, terms terms, why string) (action, reason) {
	switch {
	case !seen.stalled || terms.hasDeadline:
		return wait, reason{text: why}
	case terms.protects:
		return giveUp, reason{TimedOut, why}
	}
	return letGo(seen, reason{TimedOut, "the time is up, and " + why})
}

// obstacle says what the pod would go on waiting for.
func (v view) obstacle() string {
	switch {
	case v.unread != "":
		return v.unread
	case v.marked:
		return v.waitingFor
	}
	return v.shortfall
}
