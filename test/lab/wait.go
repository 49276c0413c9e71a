package lab

import (
	"context"
	"fmt"
	"time"
)

// Patience is how long a condition may take on a busy machine.
const Patience = 2 * time.Minute

// Wait calls check until it returns nil. If the limit passes first, the error has what check last said.
func Wait(ctx context.Context, limit time.Duration, what string, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w (%w)", what, err, ctx.Err())
		case <-time.After(pause):
		}
	}
}

// Want is nil if ok holds, and otherwise an error that says what was seen instead.
func Want(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// T is the part of testing.TB that the lab uses.
type T interface {
	Context() context.Context
	Helper()
	Fatal(args ...any)
}

// Eventually fails the test unless check returns nil within Patience.
func Eventually(t T, what string, check func() error) {
	t.Helper()
	if err := Wait(t.Context(), Patience, what, check); err != nil {
		t.Fatal(err)
	}
}

// Consistently fails the test if check returns an error at any time during the period.
func Consistently(t T, period time.Duration, what string, check func() error) {
	t.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		if err := check(); err != nil {
			t.Fatal(fmt.Errorf("expected %s: %w", what, err))
		}
	}
}
