//go:build integration

package integration

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/cloudfake"
	"github.com/nodesteward/nodesteward/test/lab/imdsfake"
)

// cloudService is one cloud's stand-in, and how that cloud says each thing. Its URL is always on loopback.
type cloudService struct {
	name, url string
	faults    interface {
		Fail(path string, fault imdsfake.Fault)
		Heal()
	}
	// providerID names the machine, and otherProviderID one with a similar name.
	providerID, otherProviderID string
	instance                    departure.Instance

	// preempt gives 30 s of notice of a stop, and returns the deadline. The machine may be started again.
	preempt func() time.Time
	// schedule announces maintenance that stops the machine, and returns its time.
	schedule func(at time.Time) time.Time
	// harmless shows something that costs no pod its life.
	harmless func()
	// clear takes every notice away.
	clear func()
	// recreate gives the machine a new ID, and returns it.
	recreate func() string
}

var cloudServices = map[string]func(testing.TB) cloudService{
	"aws":   cloudOnAWS,
	"azure": func(t testing.TB) cloudService { return cloudOnAzure(cloudfake.NewAzure(t)) },
	"gce":   func(t testing.TB) cloudService { return cloudOnGCE(cloudfake.NewGCE(t)) },
}

func cloudOnAWS(t testing.TB) cloudService {
	imds, err := imdsfake.Listen("127.0.0.1:0", imdsfake.Identity{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(imds.Close)
	id := imds.Identity()
	return cloudService{
		name: "aws", url: imds.URL, faults: imds,
		providerID: "aws:///eu-west-1a/" + id.InstanceID, otherProviderID: "aws:///eu-west-1a/" + id.InstanceID + "0",
		instance: departure.Instance{ID: id.InstanceID, Type: "m7i.4xlarge", Region: "eu-west-1", Zone: "eu-west-1a", LifeCycle: "spot"},
		preempt:  func() time.Time { return imds.SetSpot("stop", time.Now().Add(30*time.Second)) },
		schedule: func(at time.Time) time.Time {
			imds.SetMaintenance(imdsfake.Event{Code: "system-reboot", NotBefore: at})
			return at.Truncate(time.Second)
		},
		harmless: func() {
			imds.SetMaintenance(imdsfake.Event{Code: "system-reboot", NotBefore: time.Now().AddDate(0, 1, 0)})
		},
		clear: func() { imds.SetMaintenance(); imds.Clear(imdsfake.SpotPath) },
		recreate: func() string {
			imds.SetIdentity(imdsfake.Identity{InstanceID: "i-0fedcba9876543210"})
			return imds.Identity().InstanceID
		},
	}
}

func cloudOnAzure(azure *cloudfake.Azure) cloudService {
	azure.ChangeVM(func(vm *cloudfake.VM) { vm.EvictionPolicy = "Deallocate" })
	vm := azure.VM()
	raise := func(kind string, at time.Time) time.Time {
		azure.SetEvents(cloudfake.Event{ID: kind + "-" + lab.RandomSuffix(), Type: kind, NotBefore: at})
		return at.Truncate(time.Second)
	}
	return cloudService{
		name: "azure", url: azure.URL, faults: azure, providerID: vm.ProviderID(), otherProviderID: vm.ProviderID() + "0",
		instance: departure.Instance{ID: vm.ID, Type: "Standard_D4s_v5", Region: "westeurope", Zone: "westeurope-2", LifeCycle: "spot"},
		preempt:  func() time.Time { return raise("Preempt", time.Now().Add(30*time.Second)) },
		schedule: func(at time.Time) time.Time { return raise("Redeploy", at) },
		harmless: func() {
			soon, peer := time.Now().Add(30*time.Second), []string{vm.Name() + "0"}
			azure.SetEvents(cloudfake.Event{ID: "a", Type: "Freeze", NotBefore: soon},
				cloudfake.Event{ID: "b", Type: "Reboot", NotBefore: soon, Resources: peer}, cloudfake.Event{ID: "c", Type: "Preempt", NotBefore: soon, Resources: peer})
		},
		clear: func() { azure.SetEvents() },
		recreate: func() string {
			azure.ChangeVM(func(vm *cloudfake.VM) { vm.ID = "5c08b38e-4d57-4c23-ac45-aca61037f084" })
			return azure.VM().ID
		},
	}
}

func cloudOnGCE(gce *cloudfake.GCE) cloudService {
	return cloudService{
		name: "gce", url: gce.URL, faults: gce, providerID: cloudfake.GCEProviderID, otherProviderID: cloudfake.GCEProviderID + "0",
		instance: departure.Instance{ID: "4520031799277581759", Type: "n2-standard-4", Region: "europe-west1", Zone: "europe-west1-b", LifeCycle: "spot"},
		preempt: func() time.Time {
			gce.Set(cloudfake.PreemptedPath, "TRUE")
			return time.Now().Add(30 * time.Second)
		},
		schedule: gce.SetUpcoming,
		harmless: func() { gce.Set(cloudfake.MaintenanceEventPath, "MIGRATE_ON_HOST_MAINTENANCE") },
		clear: func() {
			gce.Set(cloudfake.PreemptedPath, "FALSE")
			gce.Set(cloudfake.MaintenanceEventPath, "NONE")
			gce.Set(cloudfake.UpcomingPath, "NONE")
		},
		recreate: func() string {
			const id = "18446744073709551615"
			gce.Set(cloudfake.IDPath, id)
			return id
		},
	}
}

// options points an agent at the stand-in.
func (c cloudService) options(flags ...string) lab.AgentOptions {
	return lab.AgentOptions{
		Flags: append([]string{"--cloud=" + c.name, "--imds-endpoint=" + c.url}, flags...),
		Env:   []string{"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + c.url},
	}
}

// cloudMachine is a node on one of the clouds.
type cloudMachine struct {
	*scene
	cloudService
	node *lab.Node
	// proc stands for the host's /proc, so that the machine can boot.
	proc string
}

func newCloudMachine(s *scene, service cloudService) *cloudMachine {
	return &cloudMachine{scene: s, cloudService: service, proc: s.t.TempDir()}
}

// join registers the Node of a machine that has run for a day.
func (m *cloudMachine) join(options ...lab.NodeOption) *cloudMachine {
	m.t.Helper()
	m.writeBoot(time.Now().Add(-24 * time.Hour))
	m.node = m.scene.node("a", append(options, func(n *corev1.Node) { n.Spec.ProviderID = m.providerID })...)
	return m
}

func (m *cloudMachine) writeBoot(at time.Time) {
	m.t.Helper()
	random := filepath.Join(m.proc, "sys/kernel/random")
	must(m.t, errors.Join(
		os.MkdirAll(random, 0o700),
		os.WriteFile(filepath.Join(random, "boot_id"), []byte(lab.RandomSuffix()+"\n"), 0o600),
		os.WriteFile(filepath.Join(m.proc, "stat"), fmt.Appendf(nil, "btime %d\n", at.Unix()), 0o600),
	))
}

// launch starts an agent with a private D-Bus, or with none if bus is empty. It waits only until the agent is live.
func (m *cloudMachine) launch(bus string, flags ...string) *lab.Agent {
	m.t.Helper()
	options := m.options(append(flags, "--proc-root="+m.proc)...)
	options.Bus = bus
	return m.agentWith(m.node, options)
}

// start is launch, and waits until the agent is ready.
func (m *cloudMachine) start(bus string, flags ...string) *lab.Agent {
	m.t.Helper()
	agent := m.launch(bus, flags...)
	must(m.t, agent.WaitReady(m.ctx))
	return agent
}

// reboot takes the machine down, calls whileDown, and brings the machine and its agent up again.
func (m *cloudMachine) reboot(agent *lab.Agent, whileDown func()) {
	m.t.Helper()
	agent.Kill()
	whileDown()
	m.writeBoot(time.Now())
	must(m.t, m.node.Reboot(m.ctx))
	must(m.t, agent.Start(m.ctx))
}

// waitDescribed waits until the agent's report has the instance, whatever its launch time.
func (m *cloudMachine) waitDescribed(want departure.Instance) {
	m.t.Helper()
	m.waitNode(m.node, fmt.Sprintf("a report of %+v", want), func(n *corev1.Node) bool {
		report, _ := departure.Decode[departure.Report](n.Annotations, departure.ReportAnnotation)
		if report == nil {
			return false
		}
		report.Instance.Launched = time.Time{}
		return report.Instance == want
	})
}

// expectUntouched watches for a while that the node stays in service, and its pod "app" with it.
func (m *cloudMachine) expectUntouched() {
	m.t.Helper()
	m.consistently(2*time.Second, "the node to stay in service", func() error {
		return lab.Want(spotUnmarked(m.getNode(m.node)) && m.node.Run("app").Serving(), "it is being drained")
	})
}
