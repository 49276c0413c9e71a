package wake

import "context"

// OnChange calls do now and after each change, until ctx ends.
func OnChange(ctx context.Context, changed func() <-chan struct{}, do func()) {
	for ctx.Err() == nil {
		next := changed()
		do()
		select {
		case <-ctx.Done():
		case <-next:
		}
	}
}
