package webhook

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// smallReviewSize is more than the review of an ordinary pod takes.
	smallReviewSize = 64 << 10
	// A review takes several times its size in memory once it is decoded. These limits suit the chart's 256 MiB.
	maxSmallBytes = 4 << 20
	maxLargeBytes = 8 << 20
	// queueTimeout is the chart's timeoutSeconds for a pod's review, after which the API server has gone on without an answer.
	queueTimeout = 3 * time.Second
)

var errBusy = errors.New("too many reviews are in flight")

// inFlight bounds the bytes of the reviews that are being answered. Small reviews
// have their own share, so that a burst of large ones delays no ordinary pod.
type inFlight struct {
	small, large *semaphore.Weighted
}

func newInFlight() inFlight {
	return inFlight{small: semaphore.NewWeighted(maxSmallBytes), large: semaphore.NewWeighted(maxLargeBytes)}
}

// reserve waits for room for a body of that size, which is negative if unknown.
func (f inFlight) reserve(ctx context.Context, size int64) (release func(), err error) {
	if size < 0 {
		size = maxReviewSize
	}
	share := f.small
	if size > smallReviewSize {
		share = f.large
	}
	ctx, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	if share.Acquire(ctx, size) != nil {
		return nil, errBusy
	}
	return func() { share.Release(size) }, nil
}
