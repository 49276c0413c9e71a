//go:build node

package node_test

import (
	"errors"
	"testing"
	"time"

	"github.com/nodesteward/nodesteward/internal/lab"
	"github.com/nodesteward/nodesteward/internal/lab/awsfake"
)

func terminationCompletesItsHook(t *testing.T, r *rig) {
	ctx := t.Context()
	aws, err := awsfake.Start(awsAddress)
	check(t, err)
	t.Cleanup(aws.Close)
	aws.AddGroup(awsfake.Group{Name: "workers", Hooks: []awsfake.Hook{{Name: "nodesteward", Heartbeat: 5 * time.Minute}}}, instanceID)
	r.install(t, "--set=asg.hook=nodesteward,balancers.linger=30s")
	r.runPod(t, "worker")

	// The call is held while the node is examined, so this is its state at the moment AWS may cut the power.
	atCompletion := make(chan error, 1)
	aws.OnCall(func(call awsfake.Call) {
		if call.Action != "CompleteLifecycleAction" || call.Error != "" {
			return
		}
		state, err := r.kubeletState(ctx)
		atCompletion <- errors.Join(err, lab.Want(state == "inactive", "the kubelet is %s", state), r.podGone(ctx, "worker"), r.nodeGone(ctx))
	})
	began := time.Now()
	aws.SetState(instanceID, "Terminating:Wait", "nodesteward")
	r.imds.SetTargetState("Terminated")

	select {
	case err := <-atCompletion:
		check(t, err)
	case <-time.After(patience):
		t.Fatalf("the hook was not completed; AWS got %v", aws.Calls())
	}
	if instance := aws.Instance(instanceID); instance.State != "Terminating:Proceed" {
		t.Errorf("the instance is %+v", instance)
	}
	t.Logf("the hook was completed %s after the termination began, with the pod gone, the kubelet inactive and the Node deleted", since(began))
}
