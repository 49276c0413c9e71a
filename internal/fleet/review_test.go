package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/recovery"
)

// workloads stands in for a recovery.Checker, and goes by the API's missing.
type workloads struct{ *api }

func (w workloads) Node(_ context.Context, _ departure.Carried, n *corev1.Node, _ time.Time, _ time.Duration) error {
	if !node.IsReady(n) {
		return recovery.NotBack("not Ready")
	}
	return nil
}

func (w workloads) Workloads(context.Context, departure.Carried, time.Duration) (err error) {
	w.with(func() {
		if w.missing == unreadable {
			err = errors.New(unreadable)
		} else if w.missing != "" {
			err = recovery.NotBack(w.missing)
		}
	})
	return err
}

// unreadable, as what is missing, makes the check itself fail.
const unreadable = "etcd has timed out"

const halfAnHour = departure.Duration(30 * time.Minute)

func TestANewNodeFreesNoSlotUntilTheWorkloadsAreBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, claim := newAPI(3), Claim{Roll: "a", RollLimit: 1}
		a.missing = "db-0 crashes"
		a.handOver(t, claim, Successor{Timeout: halfAnHour})
		a.addNode(true)
		holding, _ := a.startClaims(t, 2, claim)
		expectAfter(t, 20*time.Minute, holding, 0, "while a workload is not back")
		a.with(func() { a.missing = "" })
		expectAfter(t, time.Minute, holding, 1, "once it is")
		if roll, err := (Rolls{leaseClient{api: a}}).Get(t.Context(), "a"); err != nil || len(roll.Rolled) != 1 || len(roll.Failed) > 0 {
			t.Errorf("the record is %+v (%v)", roll, err)
		}
	})
}

func TestAFailedReadHaltsOnlyAfterASecondTimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, claim := newAPI(3), Claim{Roll: "a", RollLimit: 1}
		a.missing = unreadable
		a.handOver(t, claim, Successor{Timeout: halfAnHour})
		a.addNode(true)
		_, halted := a.startClaims(t, 1, claim)
		expectAfter(t, 45*time.Minute, halted, 0, "or is halted, after one time-out")
		expectAfter(t, 20*time.Minute, halted, 1, "or is halted, after two")
	})
}

func TestOneNewNodeEndsAChainOfReplacements(t *testing.T) {
	for name, launched := range map[string]string{"terminated first": "", "launched first": "node-3"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := newAPI(3)
				a.handOver(t, Claim{Roll: "a", RollLimit: 1}, Successor{Timeout: halfAnHour, Node: launched})
				a.with(func() { a.nodes = a.nodes[1:] })
				a.addNode(false)
				second := a.agent(t, "node-3", "2")
				must(t, errors.Join(second.Acquire(t.Context(), Claim{Roll: "b", RollLimit: 1}),
					second.HandOver(t.Context(), Successor{Timeout: halfAnHour})))
				if got := a.leases["slot-0"].Annotations["nodesteward.dev/successor-replaced"]; got != "node-3" {
					t.Errorf("the first slot names %q", got)
				}
				a.with(func() { a.nodes = a.nodes[:2] })
				holding, _ := a.startWaiters(t, 3, "2")
				expectAfter(t, 10*time.Minute, holding, 0, "while a machine is missing")
				a.addNode(true)
				expectAfter(t, 5*time.Minute, holding, 2, "once it is there")
			})
		})
	}
}

func TestASlotKeepsItsOwnNewNodeWhenAnotherIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI(3)
		a.missing = "db-0 crashes"
		a.handOver(t, Claim{}, Successor{Timeout: halfAnHour})
		a.addNode(true)
		a.startWaiters(t, 1, "1")
		time.Sleep(time.Minute)
		a.addNode(true)
		other := a.agent(t, "node-4", "2")
		must(t, errors.Join(other.Acquire(t.Context(), Claim{}), other.HandOver(t.Context(), Successor{})))
		a.with(func() {
			if name := a.leases["slot-0"].Annotations[replacedAnnotation]; name != "" {
				t.Errorf("the first slot has given node-3 up, because %s was replaced", name)
			}
		})
	})
}

func TestAGroupIsHaltedUntilItRecoversOrIsResumed(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *api){
		"recovered": func(_ *testing.T, a *api) { a.with(func() { a.missing = "" }) },
		"resumed": func(t *testing.T, a *api) {
			if lifted, err := LiftHalts(t.Context(), leaseClient{api: a}); err != nil || len(lifted) != 1 || !strings.Contains(lifted[0].Reason, "db-0") {
				t.Errorf("lifted %+v (%v)", lifted, err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, roll := newAPI(3), Claim{Roll: "a", RollLimit: 1}
				a.missing = "db-0 crashes"
				a.handOver(t, roll, Successor{Timeout: halfAnHour})
				a.addNode(true)
				_, halted := a.startClaims(t, 2, roll)
				expectAfter(t, time.Hour, halted, 2, "or is halted")
				same, _ := a.startClaims(t, 1, Claim{Group: &Group{}})
				expectAfter(t, time.Hour, same, 0, "in the halted group")
				must(t, a.agent(t, "elsewhere", "50").Acquire(t.Context(), Claim{Group: &Group{"pool", "gpu"}}))
				end(t, a)
				expectAfter(t, time.Minute, same, 1, "after the halt")
			})
		})
	}
}

func TestANodeThatNeverReturnsHoldsItsGroupThoughSlotsAreFree(t *testing.T) {
	for name, to := range map[string]Successor{
		"reboot":      {Reboot: true, BootID: "old", Timeout: halfAnHour, Automatic: true},
		"replacement": {Timeout: halfAnHour, Automatic: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := newAPI(3)
				a.handOver(t, Claim{}, to)
				a.with(func() { a.nodes[0].Status.Conditions = nil })
				time.Sleep(time.Hour)
				same, _ := a.startClaims(t, 2, Claim{Group: &Group{}})
				expectAfter(t, time.Hour, same, 0, "in its group")
			})
		})
	}
}

func TestOnlyTurnsThatNobodyRenewsAreStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := Turns{leaseClient{api: newAPI(0)}}
		_, err := turns.Take(t.Context(), "old", nil, Turn{Workload: "old"})
		time.Sleep(time.Hour)
		_, liveErr := turns.Take(t.Context(), "live", nil, Turn{Workload: "live"})
		ended, endErr := turns.EndStale(t.Context())
		must(t, errors.Join(err, liveErr, endErr))
		old, _ := turns.Get(t.Context(), "old")
		if live, _ := turns.Get(t.Context(), "live"); old != nil || live == nil || strings.Join(ended, ",") != "old" {
			t.Errorf("ended %v, and left %v and %v", ended, old, live)
		}
	})
}

func TestOnlyALiveSlotOfALiveRollIsHandedOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI(3)
		s := a.agent(t, "late", "2")
		if err := s.HandOver(t.Context(), Successor{}); !errors.Is(err, ErrNoSlot) {
			t.Errorf("with no slot: %v", err)
		}
		must(t, s.Acquire(t.Context(), Claim{Roll: "a", RollLimit: 2}))
		must(t, a.agent(t, "failed", "2").Halt(t.Context(), "a", Group{}, departure.Failure{}))
		if err := s.HandOver(t.Context(), Successor{}); !errors.As(err, new(Halted)) {
			t.Errorf("in a halted roll: %v", err)
		}
	})
}

func TestOneOfTwoNodesGetsAWorkloadsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := Turns{leaseClient{api: newAPI(0)}}
		first, err := turns.Take(t.Context(), "db", nil, Turn{Node: "a"})
		must(t, err)
		_, lateCreate := turns.Take(t.Context(), "db", nil, Turn{Node: "b"})
		_, err = turns.Take(t.Context(), "db", first, Turn{Node: "b"})
		_, lateUpdate := turns.Take(t.Context(), "db", first, Turn{Node: "c"})
		must(t, errors.Join(err, turns.End(t.Context(), first)))
		if held, _ := turns.Get(t.Context(), "db"); lateCreate == nil || lateUpdate == nil || held == nil || held.Node != "b" {
			t.Errorf("got %v, %v and %+v", lateCreate, lateUpdate, held)
		}
		time.Sleep(keepTurns + time.Minute)
		if held, err := turns.Get(t.Context(), "db"); held != nil || err != nil {
			t.Errorf("after a day: %+v, %v", held, err)
		}
	})
}

// Each file sets every field of format version 1. None is ever edited.
func TestStoredLeasesOpenWhole(t *testing.T) {
	reopenLaunch := func(text string) ([]byte, error) { return json.Marshal(launchOf(annotated(launchAnnotation, text))) }
	reopenRoll := func(text string) ([]byte, error) {
		roll, _ := readRoll(annotated(rollRecordAnnotation, text))
		return json.Marshal(roll)
	}
	for file, reopen := range map[string]func(text string) ([]byte, error){
		"handed-over.json": func(text string) ([]byte, error) {
			return json.Marshal(handOverOf(annotated(handOverAnnotation, text)))
		},
		"handed-over-launched.json": func(text string) ([]byte, error) {
			return json.Marshal(handOverOf(annotated(handOverAnnotation, text)))
		},
		"launch.json": reopenLaunch, "launch-group.json": reopenLaunch, "launch-before.json": reopenLaunch, "launch-replaces.json": reopenLaunch,
		"group-halt.json": func(text string) ([]byte, error) {
			return json.Marshal(groupHaltOf(annotated(groupHaltAnnotation, text)))
		},
		"roll.json": reopenRoll, "roll-members.json": reopenRoll,
		"turn.json": func(text string) ([]byte, error) {
			turn, _ := readTurn(annotated(turnAnnotation, text))
			return json.Marshal(turn)
		},
	} {
		stored, err := os.ReadFile("testdata/v1/" + file)
		must(t, err)
		if again, err := reopen(string(stored)); string(again) != strings.TrimSpace(string(stored)) {
			t.Errorf("%s is written back as %s (%v)", file, again, err)
		}
	}
}

func TestAStoredRollStillKnowsItsMembers(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1/roll-members.json")
	must(t, err)
	roll, err := readRoll(annotated(rollRecordAnnotation, string(stored)))
	must(t, err)
	if !roll.HasYetToRoll("41d0", "boot-1") || roll.HasYetToRoll("41d0", "boot-2") || roll.HasYetToRoll("other", "boot-1") {
		t.Errorf("its members are %v", roll.Members)
	}
}

func annotated(key, value string) *lease {
	return &lease{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{key: value}}}
}
