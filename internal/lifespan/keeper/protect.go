package keeper

import (
	"context"
	"time"

	"github.com/nodesteward/nodesteward/internal/lifespan"
)

// checkProtect fails while the instance's scale-in protection cannot be set or lifted.
const checkProtect = "asg-protect"

const (
	// recheck is how long protection that someone else has lifted may stay so.
	recheck     = 10 * time.Minute
	callTimeout = 30 * time.Second
)

// Group is the instance's Auto Scaling group.
type Group interface {
	Protected(context.Context) (bool, error)
	Protect(ctx context.Context, on bool) error
}

// protector returns the step that keeps the instance protected from scale-in while a promise holds.
// It also lifts what an earlier run set under flags that have since changed.
func (k *Keeper) protector() func(context.Context, View) error {
	var confirmed time.Time
	return func(ctx context.Context, view View) (err error) {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		wanted := k.config.ProtectInGroup && len(view.Promises) > 0
		switch record := view.Facts.Departure; {
		case record != nil && record.Terminating:
			// AWS refuses to change the protection of an instance that is not in service.
			confirmed = time.Time{}
		case wanted && time.Since(confirmed) >= recheck:
			if err = k.protect(ctx); err == nil {
				confirmed = time.Now()
			}
		case !wanted:
			confirmed = time.Time{}
			if view.State.Own.ScaleIn {
				err = k.unprotect(ctx)
			}
		}
		if k.config.ProtectInGroup || view.State.Own.ScaleIn {
			k.host.Check(checkProtect, err)
		}
		return err
	}
}

// protect leaves protection that is already there to whoever set it. Its own
// is noted on the Node before the call, so that no crash leaves it forgotten.
func (k *Keeper) protect(ctx context.Context) error {
	if protected, err := k.host.Group.Protected(ctx); err != nil || protected {
		return err
	}
	if err := k.publish(ctx, func(own *lifespan.Marks) { own.ScaleIn = true }); err != nil {
		return err
	}
	return k.host.Group.Protect(ctx, true)
}

func (k *Keeper) unprotect(ctx context.Context) error {
	if err := k.host.Group.Protect(ctx, false); err != nil {
		return err
	}
	return k.publish(ctx, func(own *lifespan.Marks) { own.ScaleIn = false })
}
