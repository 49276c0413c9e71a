// Package notify posts the start and the end of a drain to a chat or another webhook.
package notify

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodesteward/nodesteward/internal/retry"
	"github.com/nodesteward/nodesteward/internal/wake"
)

const (
	queueSize      = 16
	maxAttempts    = 4
	attemptTimeout = 5 * time.Second
	firstPause     = 500 * time.Millisecond
	maxPause       = 10 * time.Second
)

// Notifier delivers messages in order, in the background. Without a URL it does nothing.
type Notifier struct {
	config   Config
	header   http.Header
	renderer renderer
	client   *http.Client
	queue    chan Message

	pending  atomic.Int32 // messages that are queued or being delivered
	finished wake.Signal  // fires when pending falls
}

// New checks the settings. Its errors name the flag at fault.
func New(config Config) (*Notifier, error) {
	if err := config.checkCombination(); err != nil {
		return nil, err
	}
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	n := &Notifier{config: config, queue: make(chan Message, queueSize)}
	if !config.enabled() {
		return n, nil
	}
	_, err := config.address()
	if err != nil {
		return nil, err
	}
	n.header, err = config.header()
	if err != nil {
		return nil, err
	}
	n.renderer, err = config.renderer(n.header.Get("Content-Type"))
	if err != nil {
		return nil, err
	}
	n.client = &http.Client{
		Timeout: attemptTimeout,
		// A redirect would turn the POST into a GET, and take the headers elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return n, nil
}

// Send queues a message. It never blocks: if the queue is full, the message is dropped and counted as failed.
func (n *Notifier) Send(m Message) {
	if !n.config.enabled() {
		return
	}
	n.pending.Add(1)
	select {
	case n.queue <- m:
	default:
		n.finish(m, fmt.Errorf("%d messages are waiting already", queueSize))
	}
}

// Flush waits until every message is delivered or given up, or ctx ends.
func (n *Notifier) Flush(ctx context.Context) {
	for finished := n.finished.Next(); n.pending.Load() > 0; finished = n.finished.Next() {
		select {
		case <-finished:
		case <-ctx.Done():
			return
		}
	}
}

// Run delivers messages until ctx ends.
func (n *Notifier) Run(ctx context.Context) {
	for {
		select {
		case m := <-n.queue:
			n.finish(m, n.deliver(ctx, m))
		case <-ctx.Done():
			return
		}
	}
}

func (n *Notifier) finish(m Message, err error) {
	if err != nil {
		n.config.Log.Warn("notification not delivered", "phase", m.Phase, "error", err)
	}
	if n.config.OnResult != nil {
		n.config.OnResult(err == nil)
	}
	n.pending.Add(-1)
	n.finished.Fire()
}

func (n *Notifier) deliver(ctx context.Context, m Message) error {
	content, err := n.renderer.render(m)
	if err != nil {
		return fmt.Errorf("render the template: %w", err)
	}
	pauses := retry.Backoff{First: firstPause, Max: maxPause}.Pauses()
	for attempt := 1; ; attempt++ {
		err, pause := n.post(ctx, content), pauses()
		if status, ok := errors.AsType[statusError](err); ok {
			if !status.retryable() {
				return err
			}
			if status.retryAfter > pause { // later pauses double from there
				pauses = retry.Backoff{First: min(status.retryAfter, maxPause), Max: maxPause}.Pauses()
				pause = pauses()
			}
		}
		if err == nil || attempt == maxAttempts || !wake.Sleep(ctx, wait.Jitter(pause, 0.5)) {
			return err
		}
	}
}

func (n *Notifier) post(ctx context.Context, content []byte) error {
	// Read each time, because a mounted Secret can change.
	address, err := n.config.address()
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(content))
	if err != nil {
		return withoutAddress(err)
	}
	request.Header = n.header.Clone()
	response, err := n.client.Do(request)
	if err != nil {
		return withoutAddress(err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 == 2 {
		return nil
	}
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
	return statusError{response.StatusCode, time.Duration(seconds) * time.Second}
}

// statusError leaves out the answer's body, which may repeat the URL.
type statusError struct {
	code       int
	retryAfter time.Duration
}

func (e statusError) Error() string {
	return fmt.Sprintf("the receiver answered %d %s", e.code, http.StatusText(e.code))
}

func (e statusError) retryable() bool {
	return e.code >= http.StatusInternalServerError || e.code == http.StatusTooManyRequests || e.code == http.StatusRequestTimeout
}

// withoutAddress returns an error that names only the kind of failure, because for some receivers even the host name is secret.
func withoutAddress(err error) error {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("the receiver's name does not resolve")
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("the receiver's certificate is not trusted, or not for its name")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("reach the receiver: %w", errno)
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return fmt.Errorf("the receiver gave no answer in %s", attemptTimeout)
	}
	if errors.Is(err, context.Canceled) {
		return context.Canceled
	}
	return errors.New("the receiver broke the connection, or does not speak the URL's protocol")
}
