package surge

import "testing"

var (
	staying   = terms{}
	voluntary = terms{leaving: true, protects: true}
	reboot    = terms{leaving: true, protects: true, reboots: true}
	within    = terms{leaving: true, protects: true, hasDeadline: true}
	downtime  = terms{leaving: true, allowsDowntime: true}
	kubectl   = terms{leaving: true, othersDrain: true}
	spot      = terms{leaving: true, hasDeadline: true}
)

// The views that the rows start from.
var (
	// healthy is a ready pod of a Deployment of four, which may lose one.
	healthy = view{ready: true, wanted: 4, othersAvailable: 3, allowance: 1, budget: noBudget, turn: noTurn}
	surged  = healthy.with(func(v *view) { v.marked, v.detached = true, true })
	// overdue has waited for its replacement for all of --surge-timeout.
	overdue = surged.with(func(v *view) { v.waited, v.stalled = true, true })
	// member belongs to a StatefulSet of three.
	member = healthy.with(func(v *view) { v.wanted, v.othersAvailable, v.cannotSurge = 3, 2, "it is a StatefulSet's" })
)

func (v view) with(changes ...func(*view)) view {
	for _, change := range changes {
		change(&v)
	}
	return v
}

func whose(r replacement) func(*view) { return func(v *view) { v.replacement = r } }
func under(b budget) func(*view)      { return func(v *view) { v.budget = b } }
func at(t turn) func(*view)           { return func(v *view) { v.turn = t } }
func others(n int) func(*view)        { return func(v *view) { v.othersAvailable = n } }
func stalled(v *view)                 { v.waited, v.stalled = true, true }
func progressing(v *view)             { v.stalled = false }
func notReady(v *view)                { v.ready = false }
func lastMoment(v *view)              { v.lastMoment = true }
func unreadable(v *view)              { v.unread = "503" }
func single(v *view)                  { v.wanted, v.othersAvailable = 1, 0 }
func held(v *view)                    { v.held = true }
func replaced(v *view)                { v.spare = true }
func inTheWay(v *view)                { v.inTheWay = true }

func TestNext(t *testing.T) {
	for name, c := range map[string]struct {
		seen  view
		terms terms
		want  action
	}{
		"a ready pod surges":                  {healthy, voluntary, detach},
		"one that was given back does again":  {healthy.with(func(v *view) { v.marked = true }), spot, detach},
		"not while its ReplicaSet scales in":  {healthy.with(func(v *view) { v.notYet = "scaling" }), spot, wait},
		"nor before that has seen it":         {healthy.with(func(v *view) { v.unseen = true }), spot, wait},
		"an unready pod goes":                 {healthy.with(notReady), voluntary, evict},
		"but not in another's turn":           {healthy.with(notReady, at(othersTurn)), voluntary, wait},
		"a surged pod waits":                  {surged, voluntary, wait},
		"a spare lets it go":                  {surged.with(func(v *view) { v.spare = true }), voluntary, evict},
		"a spare is not for an attached pod":  {healthy.with(func(v *view) { v.marked, v.spare = true, true }), spot, detach},
		"another's deletion gives it back":    {surged.with(func(v *view) { v.stopping, v.deleted = true, true }), spot, giveBack},
		"its own eviction does not":           {surged.with(func(v *view) { v.stopping = true }), spot, wait},
		"a scale to 0 gives it back":          {surged.with(func(v *view) { v.wanted = 0 }), voluntary, giveBack},
		"also past its last moment":           {surged.with(lastMoment, func(v *view) { v.wanted = 0 }), spot, giveBack},
		"an orphan waits for its next owner":  {surged.with(func(v *view) { v.wanted, v.orphaned = 0, true }), spot, wait},
		"a switch to Recreate releases it":    {surged.with(func(v *view) { v.cannotSurge = "Recreate" }), voluntary, release},
		"minReadySeconds outlast the timeout": {overdue.with(whose(settling)), voluntary, wait},

		"a failing replacement is waited for":    {surged.with(whose(failing)), voluntary, wait},
		"and then ends the drain":                {overdue.with(whose(failing), at(ownTurn)), reboot, giveUp},
		"as does one that never starts":          {overdue.with(whose(notStarted), at(ownTurn)), voluntary, giveUp},
		"no room asks for the turn":              {overdue.with(whose(noRoom)), voluntary, takeTurn},
		"and goes in it":                         {overdue.with(whose(noRoom), at(ownTurn)), voluntary, evict},
		"the rest wait for the result":           {overdue.with(whose(noRoom), at(nodesTurn), progressing), voluntary, wait},
		"and give up without one":                {overdue.with(whose(noRoom), at(nodesTurn)), voluntary, giveUp},
		"a spent allowance is not spent again":   {overdue.with(whose(noRoom), others(2), at(ownTurn)), voluntary, giveUp},
		"a budget takes the allowance's place":   {overdue.with(whose(noRoom), others(2), under(budgetOpen)), voluntary, takeTurn},
		"a closed budget holds":                  {overdue.with(whose(noRoom), under(budgetClosed)), voluntary, giveUp},
		"an unread budget holds":                 {overdue.with(whose(noRoom), under(budgetUnread), at(ownTurn)), voluntary, giveUp},
		"a leader goes if its strategy allows":   {overdue.with(whose(neverReady), single, at(ownTurn)), voluntary, evict},
		"and not by its budget alone":            {overdue.with(whose(neverReady), others(0), under(budgetOpen), at(ownTurn)), voluntary, giveUp},
		"a quota needs the pod in its set":       {overdue.with(whose(noQuota), at(ownTurn), func(v *view) { v.missing = true }), voluntary, release},
		"no place goes for a reboot":             {overdue.with(whose(unplaceable), others(0), at(ownTurn)), reboot, evict},
		"or if the old pod is in the way":        {overdue.with(whose(unplaceable), others(0), inTheWay, at(ownTurn)), voluntary, evict},
		"but else is like no room":               {overdue.with(whose(unplaceable), others(0), at(ownTurn)), voluntary, giveUp},
		"no place goes one at a time":            {overdue.with(whose(unplaceable), at(nodesTurn)), reboot, giveUp},
		"a later tier takes no turn yet":         {member.with(stalled, func(v *view) { v.early = true }), voluntary, wait},
		"unless the pods must share a node":      {overdue.with(whose(unplaceable), at(nodesTurn), func(v *view) { v.mustShare = true }), reboot, evict},
		"a deadline never gives up":              {overdue.with(whose(failing)), within, wait},
		"and overrides at the last moment":       {surged.with(whose(failing), lastMoment), within, evict},
		"spot waits for room":                    {overdue.with(whose(noRoom)), spot, wait},
		"but not for a pod that is in the way":   {surged.with(whose(unplaceable), inTheWay), spot, evict},
		"allowed downtime waits for a start":     {surged, downtime, wait},
		"but not for room":                       {surged.with(whose(noRoom)), downtime, evict},
		"what cannot be read waits":              {member.with(unreadable), voluntary, wait},
		"and ends the drain, not the protection": {member.with(unreadable, stalled, func(v *view) { v.hopeless = true }), voluntary, giveUp},
		"spot does not wait for a refused read":  {healthy.with(unreadable, func(v *view) { v.hopeless = true }), spot, evict},

		"a member asks for the turn":            {member, voluntary, takeTurn},
		"and goes in its own":                   {member.with(at(ownTurn)), voluntary, evict},
		"it waits in another's":                 {member.with(at(othersTurn)), voluntary, wait},
		"even if it turns unready":              {member.with(at(othersTurn), notReady, others(0), func(v *view) { v.noneReady = true }), voluntary, wait},
		"it waits for a standby":                {member.with(others(1), at(ownTurn)), voluntary, wait},
		"and gives up on it":                    {member.with(others(1), stalled), voluntary, giveUp},
		"its budget decides if it has one":      {member.with(others(0), under(budgetClosed)), voluntary, evict},
		"a single pod holds nothing":            {member.with(single, under(budgetUnread), at(turnUnread)), voluntary, evict},
		"unless its sibling may be on its way":  {member.with(single, at(othersTurn), func(v *view) { v.countedWanted = true }), voluntary, wait},
		"a set that had none ready holds none":  {member.with(notReady, others(0), func(v *view) { v.noneReady = true }), voluntary, evict},
		"spot does not wait for the other pods": {member.with(others(0)), spot, evict},

		"another tool's eviction surges the pod":  {healthy, kubectl, detach},
		"the agent evicts it once replaced":       {surged.with(held, replaced), kubectl, evict},
		"or leaves that to the tool if it cannot": {surged.with(held, replaced, func(v *view) { v.cannotEvict = true }), kubectl, endHold},
		"a failing replacement holds it":          {surged.with(held, whose(failing)), kubectl, wait},
		"until the time is up":                    {surged.with(held, whose(failing), lastMoment), kubectl, endHold},
		"and then the agent does not evict it":    {surged.with(whose(failing), lastMoment), kubectl, wait},
		"nor a pod that cannot surge":             {member, kubectl, wait},
		"a pod in the way is let go at once":      {surged.with(held, whose(unplaceable), inTheWay), kubectl, endHold},
		"an own drain's hold ends for a tool":     {surged.with(held, func(v *view) { v.holdOver = true }), voluntary, endHold},

		"an undo gives the pod back":        {surged, staying, giveBack},
		"or evicts one that is replaced":    {surged.with(func(v *view) { v.spare = true }), staying, evict},
		"or gives it back if that fails":    {surged.with(func(v *view) { v.spare, v.cannotEvict = true, true }), staying, giveBack},
		"it waits until it can tell which":  {surged.with(unreadable), staying, wait},
		"and leaves an unmarked pod in use": {healthy, staying, wait},
	} {
		if got, why := next(c.seen, c.terms); got != c.want {
			t.Errorf("%s: got action %d, want %d (%+v)", name, got, c.want, why)
		}
	}
}
