package cloud

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

// Receiver takes the notices. drain.Controller is one.
type Receiver interface {
	Observe(departure.Source, departure.Reading)
	Anticipate(departure.Notice)
}

// Poller reads each source of a provider on its own, so that one that fails hides no other.
type Poller struct {
	provider *Provider
	receiver Receiver
	check    func(name string, err error)
	up       *prometheus.GaugeVec
	errors   *prometheus.CounterVec

	mu sync.Mutex
	// results holds the last error of each source that has been read.
	results map[departure.Source]error
	sources []Source
}

// NewPoller returns a Poller for a provider that has a metadata service. It tells check whether
// the service can be read, and whether the Node and the metadata name the same machine.
func NewPoller(provider *Provider, receiver Receiver, check func(name string, err error), registry prometheus.Registerer) *Poller {
	metrics := promauto.With(registry)
	return &Poller{
		provider: provider, receiver: receiver, check: check,
		results: map[departure.Source]error{}, sources: provider.Machine.Metadata.Sources(),
		up: metrics.NewGaugeVec(prometheus.GaugeOpts{
			Name: "nodesteward_source_up", Help: "Whether the last read of a source of notices worked.",
		}, []string{"source"}),
		errors: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "nodesteward_source_errors_total", Help: "Failed reads of a source of notices.",
		}, []string{"source", "cause"}),
	}
}

// Run polls until ctx ends.
func (p *Poller) Run(ctx context.Context) {
	var loops sync.WaitGroup
	for _, s := range p.sources {
		p.up.WithLabelValues(string(s.Name))
		loops.Go(func() { p.poll(ctx, s) })
	}
	loops.Go(func() { _ = retry.Every(5*time.Second).Do(ctx, p.readDetails) })
	// The cloud controller may set the providerID after the agent starts.
	wake.OnChange(ctx, p.provider.Machine.Node.Changed, func() { _ = retry.Every(time.Second).Do(ctx, p.checkIdentity) })
	loops.Wait()
}

func (p *Poller) poll(ctx context.Context, s Source) {
	ticker := time.NewTicker(s.Interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		if err := p.read(ctx, s); ctx.Err() == nil {
			p.setResult(s.Name, err)
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

func (p *Poller) read(ctx context.Context, s Source) error {
	reading, err := s.Read(ctx)
	if err != nil && len(reading.Notices) == 0 {
		return err
	}
	for i, n := range reading.Notices {
		reading.Notices[i].Terms = p.provider.Terms(n)
	}
	if len(reading.Notices) > 0 {
		p.receiver.Anticipate(reading.Notices[0])
		if _, _, err := p.provider.Machine.Verify(ctx); err != nil {
			return err
		}
	}
	p.receiver.Observe(s.Name, reading)
	return err
}

func (p *Poller) setResult(name departure.Source, err error) {
	if err == nil {
		p.up.WithLabelValues(string(name)).Set(1)
	} else {
		failure, unreadable := errors.AsType[ReadError](err)
		p.up.WithLabelValues(string(name)).Set(0)
		p.errors.WithLabelValues(string(name), cmp.Or(failure.Cause, "identity")).Inc()
		if !unreadable {
			err = nil // the identity check reports it
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.results[name] = err
	if err := p.firstFailure(); err != nil || len(p.results) == len(p.sources) {
		p.check(departure.CheckIMDS, err)
	}
}

func (p *Poller) firstFailure() (err error) {
	for _, s := range p.sources {
		err = cmp.Or(err, p.results[s.Name])
	}
	return err
}

func (p *Poller) readDetails(ctx context.Context) error {
	details, err := p.provider.Machine.Metadata.Details(ctx)
	if err == nil {
		p.provider.Machine.Update(func(d *Description) { d.Details = details })
	}
	return err
}

// checkIdentity returns an error only if the identity could not be read.
func (p *Poller) checkIdentity(ctx context.Context) error {
	p.mu.Lock()
	serviceWorks := len(p.results) == len(p.sources) && p.firstFailure() == nil
	p.mu.Unlock()
	_, _, err := p.provider.Machine.Verify(ctx)
	unreadable := errors.As(err, new(ReadError))
	// The other check reports an outage of the whole service.
	if ctx.Err() == nil && (serviceWorks || !unreadable) {
		p.check(departure.CheckIdentity, err)
	}
	if unreadable {
		return err
	}
	return nil
}
