package simulation

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// machine is one host of a cluster.
type machine struct {
	name, zone string
	// room is how many pods fit, apart from daemons.
	room int
	up   bool
	// fresh is set once it runs on a new boot or a new image.
	fresh  bool
	boots  int
	booted time.Time

	agent *nodeAgent
	// crashed is set if an agent has died during this boot.
	crashed  bool
	sentinel *departure.Notice
	// Its agent cannot reach the API server until cutOffUntil.
	cutOffFrom, cutOffUntil time.Time
	// outing is its last drain.
	outing *outing
	// onEmpty, if set, runs once when a drain has taken its last pod.
	onEmpty func()
}

const (
	groupLabel = "example.com/group"
	// nodeGrace is how long the node controller waits for a silent kubelet.
	nodeGrace = 50 * time.Second
	// podSyncDelay is how long after a boot the kubelet reports its Node, but not yet its pods.
	podSyncDelay = 8 * time.Second
)

func (m *machine) isOut() bool { return m.outing != nil && !m.outing.over }

func (c *cluster) machine(name string) *machine {
	return c.machines[slices.IndexFunc(c.machines, func(m *machine) bool { return m.name == name })]
}

// members returns the machines that have a Node.
func (c *cluster) members() []*machine {
	return slices.DeleteFunc(slices.Clone(c.machines), func(m *machine) bool { return c.db.nodes.items[m.name] == nil })
}

func (c *cluster) join(m *machine) {
	m.name = fmt.Sprint("node-", len(c.machines))
	c.machines = append(c.machines, m)
	c.db.nodes.put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: m.name, Annotations: map[string]string{"admin": "note"},
		Labels: map[string]string{corev1.LabelHostname: m.name, corev1.LabelTopologyZone: m.zone, groupLabel: "pool"},
	}})
	c.boot(m)
}

func (c *cluster) boot(m *machine) {
	c.say("%s is up", m.name)
	m.up, m.fresh, m.booted, m.sentinel = true, c.begun, time.Now(), nil
	m.boots++
	c.db.nodes.edit(m.name, func(n *corev1.Node) {
		n.Status.NodeInfo.BootID = m.bootID()
		if setReadiness(n, corev1.ConditionTrue); c.begun && c.ReadyAfter > 0 {
			setReadiness(n, corev1.ConditionFalse)
		}
	})
	c.soon(c.ReadyAfter, func() {
		c.db.nodes.edit(m.name, func(n *corev1.Node) { setReadiness(n, corev1.ConditionTrue) })
		c.touch()
	})
	c.after(podSyncDelay, c.touch)
	if c.begun && !c.NoAgent {
		c.after(pick(c, 2*time.Second, 15*time.Second), func() { c.startAgent(m) })
	}
}

func (m *machine) bootID() string { return fmt.Sprint(m.name, "-boot-", m.boots) }

func setReadiness(n *corev1.Node, status corev1.ConditionStatus) {
	if len(n.Status.Conditions) == 0 || n.Status.Conditions[0].Status != status {
		n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastTransitionTime: second()}}
	}
}

// powerOff leaves the Node and its pods as they were, until the node controller notices.
func (c *cluster) powerOff(m *machine) {
	c.say("%s goes down", m.name)
	m.up, m.sentinel, m.crashed = false, nil, false
	c.killAgent(m)
	for _, p := range c.podsOn(m) {
		process := c.processes[p.UID]
		process.started, process.startsAt = time.Time{}, time.Time{}
	}
	c.touch()
	c.after(nodeGrace, func() {
		if m.up {
			return
		}
		c.db.nodes.edit(m.name, func(n *corev1.Node) { setReadiness(n, corev1.ConditionUnknown) })
		for _, p := range c.podsOn(m) {
			c.db.pods.edit(p.Name, func(p *corev1.Pod) { setCondition(p, corev1.PodReady, false) })
		}
	})
}

func (c *cluster) reboot(m *machine) {
	if c.IgnoresReboot {
		return
	}
	c.powerOff(m)
	if !c.NeverReturns {
		c.soon(c.BootTime, func() { c.boot(m) })
	}
}

// replace is the group, the cloud's node controller and the collector of orphaned pods.
func (c *cluster) replace(m *machine) {
	c.powerOff(m)
	c.soon(20*time.Second, func() {
		c.db.nodes.remove(m.name)
		for _, p := range c.podsOn(m) {
			c.db.pods.remove(p.Name)
		}
	})
	if !c.NeverReturns {
		c.soon(c.BootTime, func() {
			m.outing.successor = &machine{zone: m.zone, room: m.room}
			c.join(m.outing.successor)
		})
	}
}

// cutOff keeps one agent from the API server. Its kubelet and its cloud still work.
func (c *cluster) cutOff(m *machine, d time.Duration) {
	c.say("the agent of %s is cut off for %s", m.name, d)
	m.cutOffFrom, m.cutOffUntil = time.Now(), time.Now().Add(d)
	c.soon(d, func() {})
}

// stopAgent has an agent stay away, as when its image cannot be pulled.
func (c *cluster) stopAgent(m *machine, d time.Duration) {
	c.killAgent(m)
	c.cutOff(m, d)
	c.soon(d, func() { c.startAgent(m) })
}

// wantReboots puts a sentinel file on every machine. Someone removes those that are left after a while.
func (c *cluster) wantReboots(d time.Duration) {
	for _, m := range c.members() {
		if m.up {
			m.sentinel = &departure.Notice{Source: departure.Sentinel, ID: fmt.Sprint("file-", c.age()), At: time.Now()}
			m.tell()
		}
	}
	c.after(d, func() {
		for _, m := range c.machines {
			c.require(!c.Healthy || m.sentinel == nil, "%s has not rebooted in a healthy cluster", m.name)
			m.sentinel = nil
			m.tell()
		}
	})
}

func (m *machine) tell() {
	if m.agent != nil && m.sentinel != nil {
		m.agent.Observe(departure.Sentinel, departure.Only(*m.sentinel))
	} else if m.agent != nil {
		m.agent.Observe(departure.Sentinel, departure.Reading{})
	}
}
