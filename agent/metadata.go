package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/imds"
	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	spotPoll = 250 * time.Millisecond
	// asgPoll is shorter than the rest because, with no hook, termination does not wait.
	asgPoll  = 2 * time.Second
	slowPoll = 5 * time.Second
)

// source is one item of the metadata that can hold a notice.
type source struct {
	name  departure.Source
	every time.Duration
	read  func(context.Context) (departure.Reading, error)
}

// poller reads the sources, each on its own, and keeps the one check that they share.
type poller struct {
	*agent
	up     *prometheus.GaugeVec
	errors *prometheus.CounterVec

	mu       sync.Mutex
	failures map[departure.Source]error
}

func (a *agent) setUpMetadata() {
	reader := &noticeReader{Client: a.machine.metadata}
	sources := []source{
		{departure.Spot, spotPoll, reader.spot},
		{departure.ASG, asgPoll, reader.asg},
		{departure.Maintenance, slowPoll, reader.maintenance},
		{departure.Rebalance, slowPoll, reader.rebalance},
	}
	if a.machine.metadata == nil {
		for _, s := range sources {
			a.drain.Observe(s.name, departure.Reading{})
		}
		return
	}

	metrics := promauto.With(a.registry)
	p := &poller{
		agent:    a,
		failures: map[departure.Source]error{},
		up: metrics.NewGaugeVec(prometheus.GaugeOpts{
			Name: "nodesteward_source_up", Help: "Whether the last read of a source of notices worked.",
		}, []string{"source"}),
		errors: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "nodesteward_source_errors_total", Help: "Failed reads of a source of notices.",
		}, []string{"source", "cause"}),
	}
	a.checks.expect(departure.CheckIMDS)
	a.checks.expect(departure.CheckIdentity)
	for _, s := range sources {
		p.failures[s.name] = errPending
		p.up.WithLabelValues(string(s.name))
		a.loop(func(ctx context.Context) { p.poll(ctx, s) })
	}
	a.loop(func(ctx context.Context) {
		for a.machine.readDetails(ctx) != nil && wake.Sleep(ctx, slowPoll) {
		}
	}, p.watchIdentity)
}

func (p *poller) poll(ctx context.Context, s source) {
	ticker := time.NewTicker(s.every)
	defer ticker.Stop()
	for {
		err := p.readOnce(ctx, s)
		if ctx.Err() != nil {
			return
		}
		p.note(s.name, err)
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (p *poller) readOnce(ctx context.Context, s source) error {
	reading, err := s.read(ctx)
	if err != nil && len(reading.Notices) == 0 {
		return err
	}
	if len(reading.Notices) > 0 {
		if !p.drain.Status().Loaded {
			p.leaveUnseen(reading.Notices[0])
		}
		if _, _, err := p.machine.verify(ctx); err != nil {
			return err
		}
	}
	p.drain.Observe(s.name, reading)
	return err
}

// leaveUnseen fails /lb-health for a notice that has to wait because the API server has not shown the Node yet.
// It is the one step that needs no API server, and the balancer's clients cannot wait.
func (p *poller) leaveUnseen(n departure.Notice) {
	n.Seen, n.Found = time.Now(), true
	facts := departure.Facts{Now: n.Seen, Readings: map[departure.Source]departure.Reading{n.Source: only(n)}}
	if state, _ := p.Policy.Decide(departure.State{}, facts); state.Record.IsLeaving() && !p.leavingUnseen.Swap(true) {
		p.Log.Info("a notice came before the Node could be read; /lb-health fails until then", "notice", n.String())
	}
}

func (p *poller) note(name departure.Source, err error) {
	var failure *imds.Error
	switch {
	case err == nil:
		p.up.WithLabelValues(string(name)).Set(1)
	case errors.As(err, &failure):
		p.up.WithLabelValues(string(name)).Set(0)
		p.errors.WithLabelValues(string(name), failure.Cause).Inc()
	default: // the identity check has the cause
		p.up.WithLabelValues(string(name)).Set(0)
		p.errors.WithLabelValues(string(name), "identity").Inc()
		err = nil
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.failures[name] = err
	var worst error
	for _, source := range departure.Sources() {
		if err := p.failures[source]; err != nil && (worst == nil || errors.Is(worst, errPending)) {
			worst = err
		}
	}
	p.checks.set(departure.CheckIMDS, worst)
}

// watchIdentity keeps comparing, because the cloud controller may set the providerID after the agent starts.
func (p *poller) watchIdentity(ctx context.Context) {
	for ctx.Err() == nil {
		changed, readable := p.node.Changed(), p.checks.passes(departure.CheckIMDS)
		identity, _, err := p.machine.verify(ctx)
		if errors.As(err, new(*imds.Error)) || ctx.Err() != nil {
			// An outage of the whole service is the other check's news.
			if readable && ctx.Err() == nil {
				p.checks.set(departure.CheckIdentity, err)
			}
			wake.Sleep(ctx, time.Second)
			continue
		}
		if news := p.checks.set(departure.CheckIdentity, err); err == nil {
			p.drain.Describe(func(m *departure.Machine) { m.Born = departure.Earliest(m.Born, identity.Launched) })
		} else if news {
			p.event(corev1.EventTypeWarning, "IdentityMismatch", err.Error())
		}
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
}
