package cloud

import (
	"cmp"
	"context"
	"errors"
	"slices"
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

	mu    sync.Mutex
	items []*item
}

// item is a Source and what came of reading it. The Poller's lock guards the results.
type item struct {
	Source
	// reading is the last one that could be used. It is partial until there has been one.
	reading departure.Reading
	tried   bool
	err     error
}

// NewPoller returns a Poller for a provider that has a metadata service. It tells check whether
// the service can be read, and whether the Node and the metadata name the same machine.
func NewPoller(provider *Provider, receiver Receiver, check func(name string, err error), registry prometheus.Registerer) *Poller {
	metrics := promauto.With(registry)
	var items []*item
	for _, s := range provider.Machine.Metadata.Sources() {
		items = append(items, &item{Source: s, reading: departure.Reading{Partial: true}})
	}
	return &Poller{
		provider: provider, receiver: receiver, check: check, items: items,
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
	for _, it := range p.items {
		for _, name := range it.Names {
			p.up.WithLabelValues(string(name))
		}
		loops.Go(func() { p.poll(ctx, it) })
	}
	loops.Go(func() { _ = retry.Every(5*time.Second).Do(ctx, p.readDetails) })
	// The cloud controller may set the providerID after the agent starts.
	wake.OnChange(ctx, p.provider.Machine.Node.Changed, func() { _ = retry.Every(time.Second).Do(ctx, p.checkIdentity) })
	loops.Wait()
}

func (p *Poller) poll(ctx context.Context, it *item) {
	ticker := time.NewTicker(it.Interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		err := p.read(ctx, it)
		if ctx.Err() == nil {
			p.setResult(it, err)
		}
		if err != nil {
			wake.Sleep(ctx, it.Pause)
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

func (p *Poller) read(ctx context.Context, it *item) error {
	reading, err := it.Read(ctx)
	if err != nil && len(reading.Notices) == 0 {
		return err
	}
	reading.Notices = slices.Clone(reading.Notices)
	for i, n := range reading.Notices {
		reading.Notices[i].Terms = p.provider.Terms(n)
		p.receiver.Anticipate(reading.Notices[i])
	}
	if len(reading.Notices) > 0 {
		if _, _, err := p.provider.Machine.Verify(ctx); err != nil {
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	it.reading = reading
	for _, name := range it.Names {
		p.receiver.Observe(name, p.readingOf(name))
	}
	return err
}

// readingOf adds up what all items say for one source.
func (p *Poller) readingOf(name departure.Source) (sum departure.Reading) {
	for _, it := range p.items {
		if !slices.Contains(it.Names, name) {
			continue
		}
		sum.Partial = sum.Partial || it.reading.Partial
		for _, n := range it.reading.Notices {
			if n.Source == name {
				sum.Notices = append(sum.Notices, n)
			}
		}
	}
	return sum
}

func (p *Poller) setResult(it *item, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	it.tried, it.err = true, err
	for _, name := range it.Names {
		up := 1.0
		if slices.ContainsFunc(p.items, func(other *item) bool { return other.err != nil && slices.Contains(other.Names, name) }) {
			up = 0
		}
		p.up.WithLabelValues(string(name)).Set(up)
		if err != nil {
			failure, _ := errors.AsType[ReadError](err)
			p.errors.WithLabelValues(string(name), cmp.Or(failure.Cause, "identity")).Inc()
		}
	}
	if known, err := p.serviceState(); known {
		p.check(departure.CheckIMDS, err)
	}
}

// serviceState returns the first failure to read an item. The identity check reports every other error.
func (p *Poller) serviceState() (known bool, _ error) {
	known = true
	for _, it := range p.items {
		if errors.As(it.err, new(ReadError)) {
			return true, it.err
		}
		known = known && it.tried
	}
	return known, nil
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
	known, outage := p.serviceState()
	p.mu.Unlock()
	_, _, err := p.provider.Machine.Verify(ctx)
	unreadable := errors.As(err, new(ReadError))
	// The other check reports an outage of the whole service.
	if ctx.Err() == nil && (known && outage == nil || !unreadable) {
		p.check(departure.CheckIdentity, err)
	}
	if unreadable {
		return err
	}
	return nil
}
