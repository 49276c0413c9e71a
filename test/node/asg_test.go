//go:build node

package node_test

import (
	"errors"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
)

func terminationCompletesItsHook(t *testing.T, r *rig) {
	ctx := t.Context()
	r.runPod(t, "worker")

	// The call is held while the node is examined, so this is its state at the moment AWS may cut the power.
	atCompletion := make(chan error, 1)
	r.aws.OnCall(func(call awsfake.Call) {
		if call.Action != "CompleteLifecycleAction" || call.Error != "" {
			return
		}
		state, err := r.kubeletState(ctx)
		atCompletion <- errors.Join(err, lab.Want(state == "inactive", "the kubelet is %s", state), r.podGone(ctx, "worker"), r.nodeGone(ctx))
	})
	began := time.Now()
	r.aws.SetState(instanceID, "Terminating:Wait", hookName)
	r.imds.SetTargetState("Terminated")

	select {
	case err := <-atCompletion:
		check(t, err)
	case <-time.After(patience):
		t.Fatalf("the hook was not completed; AWS got %v", r.aws.Calls())
	}
	if instance := r.aws.Instance(instanceID); instance.State != "Terminating:Proceed" {
		t.Errorf("the instance is %+v", instance)
	}
	t.Logf("the hook was completed %s after the termination began, with the pod gone, the kubelet inactive and the Node deleted", since(began))
}
