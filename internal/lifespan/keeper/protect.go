package keeper

import (
	"context"
	"time"

	"github.com/nodesteward/nodesteward/internal/lifespan"
)

// checkProtect fails while the instance's scale-in protection cannot be set or lifted.
const checkProtect = "asg-protect"

const (
	// recheckInterval is how often the agent checks that nobody else has removed the protection.
	recheckInterval = 10 * time.Minute
	callTimeout     = 30 * time.Second
)

// Group is the instance's Auto Scaling group.
type Group interface {
	Protected(context.Context) (bool, error)
	Protect(ctx context.Context, on bool) error
}

// protector returns the step that keeps the instance protected from scale-in while a promise holds.
// It also removes protection that an earlier run set before the flags were changed.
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
		case wanted && time.Since(confirmed) >= recheckInterval:
			err = k.protect(ctx)
			if err == nil {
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

// protect does nothing if the instance is already protected, since someone else may own that. Otherwise it
// records ownership on the Node before it calls AWS, so that the agent can still undo it after a crash.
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
