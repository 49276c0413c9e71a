package cli

import (
	"fmt"
	"io"
	"sync"
	"time"
)

// patience is how long a command may be silent.
const patience = 2 * time.Second

// Busy says on a terminal what is under way and for how long, once that takes a while. The returned function erases the line.
func Busy(terminal io.Writer, what string) (done func()) {
	if TerminalWidth(terminal) == 0 {
		return func() {}
	}
	return busy(terminal, what)
}

func busy(out io.Writer, what string) (done func()) {
	const erase = "\r\x1b[K"
	stop, start := make(chan struct{}), time.Now()
	var showing sync.WaitGroup
	showing.Go(func() {
		for shown, wait := "", patience; ; shown, wait = erase, time.Second {
			select {
			case <-stop:
				fmt.Fprint(out, shown)
				return
			case <-time.After(wait):
				fmt.Fprintf(out, "%s%s, for %.0f s", erase, what, time.Since(start).Seconds())
			}
		}
	})
	return func() {
		close(stop)
		showing.Wait()
	}
}
