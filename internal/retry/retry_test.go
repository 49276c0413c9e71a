package retry

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

var errBusy = errors.New("busy")

func TestPausesDoubleUpToTheMaximum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var tries []time.Duration
		err := Backoff{First: time.Second, Max: 3 * time.Second}.Do(t.Context(), func(context.Context) error {
			if tries = append(tries, time.Since(start)/time.Second); len(tries) < 5 {
				return errBusy
			}
			return nil
		})
		if want := []time.Duration{0, 1, 3, 6, 9}; err != nil || !slices.Equal(tries, want) {
			t.Errorf("tried at seconds %d with the result %v, want %d", tries, err, want)
		}
	})
}

func TestPermanentFailureIsNotRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		tries := 0
		err := Every(time.Second).Do(ctx, func(context.Context) error { tries++; return Permanent(errBusy) })
		if tries != 1 || !errors.Is(err, errBusy) {
			t.Errorf("%d tries gave %v", tries, err)
		}
	})
}

func TestTimeoutDoesNotHideTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		tries := 0
		err := Every(time.Second).Do(ctx, func(ctx context.Context) error {
			if tries++; tries == 1 {
				return errBusy
			}
			<-ctx.Done()
			return ctx.Err()
		})
		if !errors.Is(err, errBusy) {
			t.Errorf("got %v", err)
		}
	})
}
