package bench

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/awsfake"
)

// fullPool is an Auto Scaling group whose nodes each have room for one pod of its Deployment.
type fullPool struct {
	*run
	name  string
	aws   *awsfake.Server
	nodes map[string]*lab.Node // by instance
}

// roll replaces the three nodes of such a pool.
func (r *run) roll(ctx context.Context) error {
	const size = 3
	r.say("%s: rolling a full pool", ours)
	aws, err := awsfake.Start("")
	if err != nil {
		return err
	}
	defer aws.Close()
	p := fullPool{r, "pool-" + lab.RandomSuffix(), aws, map[string]*lab.Node{}}
	for _, id := range []string{"i-0000000000000000a", "i-0000000000000000b", "i-0000000000000000c"} {
		aws.AddGroup(awsfake.Group{Name: p.name, Max: size + 1}, id)
		err = errors.Join(err, p.boot(ctx, id))
	}
	takesOverHalf := func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("9")}
	}
	deployment := lab.Deployment(app, size, takesOverHalf, lab.Select("pool", p.name), lab.ReadyAfter(15*time.Second))
	if err = errors.Join(err, r.cluster.CreateNamespace(ctx, p.name), r.cluster.RunDeployment(ctx, p.name, deployment)); err != nil {
		return err
	}

	start, ended := time.Now(), make(chan error, 1)
	go func() {
		result, err := r.cluster.Exec(ctx, "roll", "-l", "pool="+p.name, "--group-label=pool", "--replace", "--yes")
		ended <- errors.Join(err, lab.Want(result.Code == 0, "%s", result))
	}()
	err = lab.Wait(ctx, size*lab.Patience, "the roll", func() error { return errors.Join(p.tend(ctx), lab.Want(len(ended) > 0, "it goes on")) })
	if err != nil {
		return err
	}
	var runs []lab.PodRun
	for _, node := range p.nodes {
		runs = append(runs, node.RunsOf(app)...)
		node.PowerOff()
	}
	if err = <-ended; err == nil {
		r.table.set(row{measure: shortInRoll}, ours, "%.1f s", lab.TimeShort(runs, size, start, time.Now()).Seconds())
	}
	return err
}

func (p fullPool) boot(ctx context.Context, id string) error {
	node, err := p.cluster.AddNode(ctx, "bench-"+lab.RandomSuffix(), lab.Instance(id), lab.NodeLabel("pool", p.name))
	if err != nil {
		return err
	}
	p.nodes[id] = node
	agent, err := node.StartAgent(ctx, lab.AgentOptions{
		Binary: p.Binary, AWS: p.aws.URL, Flags: []string{"--kubelet-unit=", "--on-shutdown=ignore", "--lb-linger=0s"},
	})
	if err != nil {
		return err
	}
	return agent.WaitReported(ctx)
}

// tend boots what was launched, and ends what was terminated.
func (p fullPool) tend(ctx context.Context) (err error) {
	for _, id := range p.aws.Members("Pending") {
		p.aws.SetState(id, "InService")
		err = errors.Join(err, p.boot(ctx, id))
	}
	for _, id := range p.aws.Members("Terminating") {
		p.aws.SetState(id, "")
		err = errors.Join(err, p.nodes[id].Remove(ctx))
	}
	return err
}
