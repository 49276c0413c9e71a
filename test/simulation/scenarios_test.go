package simulation

import (
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// scenario runs one scripted world, with no faults but the script's, under all the rules.
func scenario(t *testing.T, script func(*world)) *world {
	t.Helper()
	return simulate(t, 1, func(w *world) {
		policy := w.Policy
		policy.DrainTimeout, policy.ASGHook, policy.OnRebalance = time.Hour, "", departure.Drain
		w.setting = setting{Policy: policy}
		w.register()
		script(w)
	})
}

// spotTermination gives two minutes' notice, and then ends the machine.
func (w *world) spotTermination() {
	n := &notice{Notice: departure.Notice{Source: departure.Spot, Kind: "terminate"}, raised: time.Now(), allowed: 2 * time.Minute}
	n.At, n.givesUp = n.deadline(), true
	w.raise(n)
	w.after(n.allowed, w.die)
}

// addService adds a Deployment whose only pod is on the node.
func (w *world) addService(startsIn time.Duration, t traits) *pod {
	t.owner, t.deployment = "web", &deployment{name: "web", replicas: 1, startsIn: startsIn}
	w.deployments = append(w.deployments, t.deployment)
	return w.addPod(t)
}

func TestRestartDuringASlotWaitKeepsALongGrace(t *testing.T) {
	var batch *pod
	scenario(t, func(w *world) {
		w.SlotFreeAfter, w.PodListLag, w.Policy.MaintenanceLead = 24*time.Hour, 50*time.Millisecond, time.Hour
		batch = w.addPod(traits{owner: "batch", grace: 25 * time.Minute, needs: time.Minute})
		n := &notice{Notice: departure.Notice{Source: departure.Maintenance, At: time.Now().Add(time.Hour)}, raised: time.Now(),
			allowed: time.Hour}
		w.raise(n)
		w.withdrawAfter(n, time.Hour)
		w.after(5*time.Minute, func() {
			w.killAgent()
			w.startAgent()
		})
	})
	if batch.granted != batch.grace {
		t.Errorf("the pod got %s of its %s", batch.granted, batch.grace)
	}
}

func TestBlockedAutomaticDrainFreesItsSlot(t *testing.T) {
	w := scenario(t, func(w *world) {
		w.addPod(traits{owner: "db", grace: time.Second, budgetOpens: 24 * time.Hour})
		w.addPod(traits{owner: "slow", grace: 15 * time.Minute, needs: 12 * time.Minute})
		w.after(time.Second, w.rebalance)
		w.after(21*time.Minute, func() { w.require(w.holdsSlot, "the slow pod did not count as progress") })
		w.after(23*time.Minute, func() { w.require(!w.holdsSlot && !draining(w.node), "the drain has not been undone") })
	})
	if !w.reached["stalled"] {
		t.Error("the drain did not give up for want of progress")
	}
}

func TestALastReadyPodIsKeptByAnAgentThatWasDownPastTheTimeOut(t *testing.T) {
	var last *pod
	scenario(t, func(w *world) {
		w.Surge = true
		last = w.addService(never, traits{grace: time.Second})
		w.after(time.Second, w.rebalance)
		w.after(10*time.Second, w.killAgent)
		w.after(5*time.Minute, w.startAgent)
	})
	if !last.signalled.IsZero() {
		t.Error("the pod was evicted")
	}
}

func TestAPodThatArrivesLateCostsASurgedPodNoGrace(t *testing.T) {
	var old *pod
	scenario(t, func(w *world) {
		w.Surge, w.Policy.MaintenanceLead = true, 3*time.Minute
		old = w.addService(never, traits{grace: 90 * time.Second, needs: time.Second})
		n := &notice{Notice: departure.Notice{Source: departure.Maintenance, At: time.Now().Add(3 * time.Minute)}, raised: time.Now(),
			allowed: 3 * time.Minute}
		w.raise(n)
		w.withdrawAfter(n, 5*time.Minute)
		w.after(40*time.Second, func() { w.addPod(traits{kind: critical, owner: "dns", grace: 10 * time.Minute, needs: time.Second}) })
	})
	if !old.signalled.After(old.arrived.Add(39*time.Second)) || old.granted != old.grace {
		t.Errorf("the pod got %s of its %s, after %s", old.granted, old.grace, old.signalled.Sub(old.arrived))
	}
}

func TestAPodThatWasLetGoIsKeptIfItBecomesTheLastReadyOne(t *testing.T) {
	var last *pod
	scenario(t, func(w *world) {
		w.Surge = true
		w.addPod(traits{owner: "slow", grace: time.Minute, needs: time.Minute})
		last = w.addService(never, traits{kind: critical, grace: time.Second})
		d := last.deployment
		d.replicas, d.quota = 2, true
		w.addRemote(d, 0)
		w.after(time.Second, w.rebalance)
		w.after(30*time.Second, func() {
			d.remote = nil
			w.syncSoon(d)
		})
	})
	if !last.signalled.IsZero() {
		t.Error("the pod was evicted")
	}
}

func TestAPodThatWaitsUntilItsLastMomentIsDeletedInTimeThroughASlowWebhook(t *testing.T) {
	for name, add := range map[string]func(*world) *pod{
		"for a promise": func(w *world) *pod {
			return w.addPod(traits{owner: "db", grace: time.Second, budgetOpens: 24 * time.Hour, promiseEnds: time.Hour})
		},
		"for an earlier tier": func(w *world) *pod {
			w.addPod(traits{owner: "web", grace: time.Second, stuck: true})
			return w.addPod(traits{kind: critical, owner: "dns", grace: time.Second, budgetOpens: 24 * time.Hour})
		},
	} {
		t.Run(name, func(t *testing.T) {
			var held *pod
			var deadline time.Time
			scenario(t, func(w *world) {
				w.Slow, held = map[string]time.Duration{"delete": 30 * time.Second}, add(w)
				w.after(time.Second, func() {
					deadline = time.Now().Add(2 * time.Minute)
					request := departure.Notice{Source: departure.Requested, Kind: departure.Drain.String(),
						Within: departure.Duration(2 * time.Minute)}
					n := &notice{Notice: request, raised: time.Now(), allowed: 2 * time.Minute, voluntary: true, fromSight: true}
					w.raise(n)
					w.withdrawAfter(n, 10*time.Minute)
				})
			})
			if held.signalled.IsZero() || held.signalled.Add(held.grace).After(deadline) {
				t.Errorf("the pod was signalled at %v, for a deadline of %v", held.signalled, deadline)
			}
		})
	}
}

func TestAPatchThatTheWatchNeverShowsIsNotRepeatedAtOnce(t *testing.T) {
	scenario(t, func(w *world) {
		w.Surge = true
		old := w.addService(never, traits{grace: 90 * time.Second, needs: time.Second, budgetOpens: never})
		w.after(time.Second, w.spotTermination)
		// Someone deletes the pod after its last moment, and the watch shows nothing after that.
		w.after(30*time.Second, func() {
			w.terminate(old, old.grace)
			w.SilentFrom = w.age()
		})
	})
}

func TestAPodThatArrivesUnseenWhileAVolumeDetachesKeepsTheKubelet(t *testing.T) {
	w := scenario(t, func(w *world) {
		w.Linger, w.SilentFrom = 20*time.Second, time.Second
		w.after(time.Second, w.spotTermination)
		w.after(10*time.Second, func() {
			w.attachments["late"] = true
			w.showAttachments()
		})
		w.after(22*time.Second, func() { w.addPod(traits{owner: "web", grace: time.Second}) })
		w.after(23*time.Second, func() {
			delete(w.attachments, "late")
			w.showAttachments()
		})
	})
	if !w.reached["kubelet stopped"] {
		t.Error("the kubelet was not stopped")
	}
}

func TestALaterTierDoesNotHideThatADrainIsStuck(t *testing.T) {
	scenario(t, func(w *world) {
		w.Surge, w.Policy.DrainTimeout, w.Policy.RebalanceTTL = true, time.Hour, time.Hour
		w.addPod(traits{owner: "db", grace: time.Second, budgetOpens: never})
		d := &deployment{name: "dns", replicas: 2, recreate: true}
		w.deployments = append(w.deployments, d)
		w.addPod(traits{kind: critical, owner: d.name, deployment: d, grace: time.Second})
		w.addRemote(d, 0)
		w.after(time.Second, w.rebalance)
		w.after(13*time.Minute, func() { w.require(!w.holdsSlot, "the drain has not given up") })
	})
}

func TestASlowPatchThatLandsAfterACancelIsUndone(t *testing.T) {
	scenario(t, func(w *world) {
		w.Surge, w.Slow, w.SilentFrom = true, map[string]time.Duration{"patch": 30 * time.Second}, time.Second
		w.addService(never, traits{grace: time.Second})
		w.after(2*time.Second, func() {
			request := departure.Notice{Source: departure.Requested, Kind: departure.Drain.String(),
				Within: departure.Duration(90 * time.Second)}
			n := &notice{Notice: request, raised: time.Now(), allowed: 90 * time.Second, voluntary: true, fromSight: true}
			w.raise(n)
			w.withdrawAfter(n, 15*time.Second)
		})
	})
}

func TestASecondNoticeDoesNotLoseTheDelayOfASlowWebhook(t *testing.T) {
	var held *pod
	scenario(t, func(w *world) {
		w.Slow = map[string]time.Duration{"delete": 30 * time.Second}
		held = w.addPod(traits{owner: "db", grace: time.Second, budgetOpens: never})
		w.after(time.Second, w.spotTermination)
		w.after(80*time.Second, func() {
			w.raise(&notice{Notice: departure.Notice{Source: departure.ASG, Kind: "Standby"}, raised: time.Now()})
		})
	})
	if held.signalled.IsZero() {
		t.Error("the pod died unsignalled")
	}
}

func TestANodeWaitsForAsLongAsAnotherBringsPodsBack(t *testing.T) {
	for every, wantReboots := range map[time.Duration]int{surgeTimeout / 2: 1, 0: 0} {
		w := scenario(t, func(w *world) {
			w.WorkloadsBackAfter, w.successorEvery = 3*surgeTimeout, every
			w.after(time.Second, func() {
				n := &notice{Notice: departure.Notice{Source: departure.Sentinel, At: time.Now()}, raised: time.Now(), voluntary: true}
				w.raise(n)
				w.withdrawAfter(n, 4*surgeTimeout)
			})
		})
		if w.reboots != wantReboots {
			t.Errorf("with a pod back every %s, the node rebooted %d times", every, w.reboots)
		}
	}
}
