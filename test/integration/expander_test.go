//go:build integration

package integration

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/autoscalerfake"
)

// expanderRig runs `nodesteward expander` with the chart's flags and rights, and calls it as the autoscaler does.
type expanderRig struct {
	*scene
	*lab.Process
	name, shares, address, probes string
	args                          []string
	client                        autoscalerfake.Client
}

func newExpanderRig(s *scene, values ...string) *expanderRig {
	_, err := lab.ExpanderBinary()
	must(s.t, err)
	manifest := webhookChart(s, s.namespace, append(values, "expander.enabled=true", "expander.autoscalerNamespace=default")...)
	must(s.t, s.Apply(s.ctx, bytes.NewReader(manifest), "ConfigMap"))
	deployment := webhookRendered[appsv1.Deployment](s, manifest, "Deployment")
	pod, ip := deployment.Spec.Template.Spec, lab.LoopbackIP()
	address, addressErr := lab.FreeAddress(ip)
	probes, probesErr := lab.FreeAddress(lab.LoopbackIP())
	must(s.t, errors.Join(addressErr, probesErr))

	r := &expanderRig{scene: s, name: deployment.Name, address: address, probes: "http://" + probes}
	r.args = append(pod.Containers[0].Args, "--listen="+address, "--tls-host="+ip, "--metrics-listen="+probes, "--sync-interval=200ms", "--shutdown-delay=0s",
		"--kubeconfig="+webhookKubeconfig(s, s.namespace, pod.ServiceAccountName))
	if len(pod.Volumes) > 0 {
		r.shares = filepath.Join(s.t.TempDir(), "shares.yaml")
		r.args = append(r.args, "--shares-file="+r.shares)
		r.writeShares(r.configMap(s.namespace, pod.Volumes[0].ConfigMap.Name)["shares.yaml"])
	}
	r.start()
	r.eventually("the authority to be published", func() (err error) {
		r.client, err = autoscalerfake.Dial(address, ip, []byte(r.configMap("default", r.name+"-ca")["ca.crt"]))
		return err
	})
	s.t.Cleanup(func() { _ = r.client.Close() })
	return r
}

func (r *expanderRig) configMap(namespace, name string) map[string]string {
	found, err := r.Client.CoreV1().ConfigMaps(namespace).Get(r.ctx, name, metav1.GetOptions{})
	must(r.t, err)
	return found.Data
}

// writeShares replaces the file in one step, as the kubelet does.
func (r *expanderRig) writeShares(text string) {
	must(r.t, errors.Join(os.WriteFile(r.shares+".new", []byte(text), 0o600), os.Rename(r.shares+".new", r.shares)))
}

func (r *expanderRig) start() {
	dir := r.t.TempDir()
	cmd, err := lab.Command(dir, r.args...)
	must(r.t, err)
	process, err := r.StartProcess(cmd, filepath.Join(dir, "log"))
	must(r.t, err)
	r.Process = process
	r.t.Cleanup(func() {
		process.Kill()
		if r.t.Failed() {
			r.t.Logf("the expander's log ends:\n%s", lab.Tail(process.Logs(), 30))
		}
	})
	must(r.t, process.WaitUntil(r.ctx, "the expander to be ready", func() error {
		code, body, err := lab.Get(r.ctx, r.probes+"/readyz")
		return errors.Join(err, lab.Want(code == http.StatusOK, "/readyz is %d: %s", code, body))
	}))
}

// waitChoice waits until every version of the autoscaler gets these groups.
func (r *expanderRig) waitChoice(offered []autoscalerfake.Option, want ...string) {
	r.t.Helper()
	for _, version := range autoscalerfake.Versions {
		r.eventually(version.Name+" to get "+strings.Join(want, ", "), func() error {
			got, err := r.client.BestOptions(r.ctx, version.Request(offered...))
			if err == nil && len(got) == 0 {
				r.t.Fatal("the answer is empty")
			}
			return errors.Join(err, lab.Want(slices.Equal(got, want), "it gets %q", got))
		})
	}
}

func (r *expanderRig) waitLogged(words ...string) {
	r.t.Helper()
	r.eventually("a line of the log with "+strings.Join(words, ", "), func() error {
		return lab.Want(slices.ContainsFunc(strings.Split(r.Logs(), "\n"), func(line string) bool { return containsAll(line, words...) }), "there is none")
	})
}

func (r *expanderRig) waitSeries(ok func(float64) bool, name string, labels ...string) {
	r.t.Helper()
	r.eventually("the metric "+name, func() error {
		got, err := lab.Scrape(r.ctx, r.probes+"/metrics", "nodesteward_expander_"+name, labels...)
		return errors.Join(err, lab.Want(ok(got), "it is %v", got))
	})
}

func isZero(value float64) bool     { return value == 0 }
func isPositive(value float64) bool { return value > 0 }

func TestExpanderAvoidsThePoolOfANotice(t *testing.T) {
	s := newScene(t)
	node := s.node("spot")
	machine := node.IMDS.Identity()
	offered := []autoscalerfake.Option{
		{ID: "same-pool", Node: autoscalerfake.Template(machine.InstanceType, machine.Zone, "SPOT"), Pods: []*corev1.Pod{lab.Pod("web")}},
		{ID: "other-zone", Node: autoscalerfake.Template(machine.InstanceType, "elsewhere", "SPOT")},
		{ID: "on-demand", Node: autoscalerfake.Template(machine.InstanceType, machine.Zone, "ON_DEMAND")},
	}
	r := newExpanderRig(s)
	r.waitChoice(offered, "same-pool", "other-zone", "on-demand")

	s.agent(node)
	node.IMDS.SetSpot("terminate", time.Now().Add(2*time.Minute))
	noticed := time.Now()
	r.waitChoice(offered, "other-zone", "on-demand")
	t.Logf("the notice counted after %v", time.Since(noticed))
	r.waitChoice(offered[:1], "same-pool")
	r.waitLogged(`"reason":"avoided"`, "same-pool is spot "+machine.InstanceType)
	r.waitSeries(isPositive, "choices_total", "reason=avoided")
	r.waitSeries(isPositive, "choices_total", "reason=all-avoided")

	// The client keeps the authority that it read first.
	if code := r.Stop(); code != 0 {
		t.Errorf("exit %d on SIGTERM", code)
	}
	r.start()
	r.waitChoice(offered, "other-zone", "on-demand")

	roles := s.Client.RbacV1().Roles(s.namespace)
	role, err := roles.Get(s.ctx, r.name, metav1.GetOptions{})
	must(t, err)
	role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "leases") })
	_, err = roles.Update(s.ctx, role, metav1.UpdateOptions{})
	must(t, err)
	r.Kill()
	r.start()
	r.waitChoice(offered, "same-pool", "other-zone", "on-demand")
	r.waitLogged(`"reason":"history-unreadable"`, "forbidden")
	r.waitSeries(isZero, "check_ok", "check=history")
}

func TestExpanderFollowsItsSharesAndKeepsTheLastGoodOnes(t *testing.T) {
	s := newScene(t)
	// The cluster is shared, so the types are the scene's own, and one of them has nearly all CPUs.
	big, small := s.namespace+"-big", s.namespace+"-small"
	offered := []autoscalerfake.Option{{ID: "big", Node: autoscalerfake.Template(big, "a", "SPOT")}, {ID: "small", Node: autoscalerfake.Template(small, "a", "SPOT")}}
	r := newExpanderRig(s, "expander.shares.instanceTypes."+big+"=60%", "expander.shares.instanceTypes."+small+"=40%")
	r.waitChoice(offered, "big")
	s.node("big", lab.NodeLabel(corev1.LabelInstanceTypeStable, big), func(n *corev1.Node) {
		n.Status.Capacity = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1M")}
	})
	r.waitChoice(offered, "small")
	r.waitLogged(`"reason":"below-share"`, small+" has 0.0% of the CPUs, and a target of 40.0%")

	r.writeShares("instanceTypes:\n  a: 10%\n  b: lots\n")
	r.waitLogged("ERROR", "shares.yaml: line 3", "lots")
	r.waitSeries(isZero, "check_ok", "check=shares")
	r.waitChoice(offered, "small")

	must(t, os.Remove(r.shares))
	r.waitChoice(offered, "big", "small")
	r.waitSeries(isPositive, "check_ok", "check=shares")
}
