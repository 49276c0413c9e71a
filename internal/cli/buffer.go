package cli

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

const (
	// bufferSize is how much each stream keeps for a reader that has stalled: some thousands of lines.
	bufferSize = 1 << 20
	// flushTimeout is how long an exit waits for such a reader.
	flushTimeout = 2 * time.Second
)

// BufferOutput makes a server outlive a stdout or stderr that is full or closed, and returns it.
// Call FlushOutput before the process exits.
func BufferOutput(cmd *cobra.Command) *cobra.Command {
	cmd.PreRun = func(cmd *cobra.Command, _ []string) {
		// Otherwise Go ends a program that writes to a closed stdout or stderr.
		signal.Ignore(syscall.SIGPIPE)
		lost := new(lostLines)
		cmd.SetOut(&lineBuffer{out: cmd.OutOrStdout(), lost: lost})
		cmd.SetErr(&lineBuffer{out: cmd.ErrOrStderr(), lost: lost})
	}
	return cmd
}

// FlushOutput gives the last lines of a server a short time to be written. Other commands have none.
func FlushOutput(cmd *cobra.Command) {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	for _, w := range []io.Writer{cmd.OutOrStdout(), cmd.ErrOrStderr()} {
		if buffer, ok := w.(*lineBuffer); ok {
			buffer.flush(ctx)
		}
	}
}

// LinesLost returns a function that counts the lines that a server could not write, on both streams.
func LinesLost(cmd *cobra.Command) func() uint64 {
	if buffer, ok := cmd.ErrOrStderr().(*lineBuffer); ok {
		return buffer.lost.total.Load
	}
	return func() uint64 { return 0 }
}

type lostLines struct{ total, reported atomic.Uint64 }

// report logs the total, if it has grown. A report that is itself lost makes it grow.
func (l *lostLines) report() {
	if total := l.total.Load(); l.reported.Swap(total) != total {
		slog.Error("log lines were lost", "total", total)
	}
}

// lineBuffer is a writer that never waits and never fails. When it is full, it drops its oldest lines.
type lineBuffer struct {
	out  io.Writer
	lost *lostLines

	mu      sync.Mutex
	partial []byte // a table is written a cell at a time
	lines   [][]byte
	size    int
	// written is closed when the goroutine that writes the lines ends. It is nil while there is none.
	written chan struct{}
}

func (b *lineBuffer) Write(text []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for part := range bytes.Lines(text) {
		b.partial = append(b.partial, part...)
		if part[len(part)-1] == '\n' {
			b.push()
		}
	}
	return len(text), nil
}

func (b *lineBuffer) push() {
	b.lines, b.size, b.partial = append(b.lines, b.partial), b.size+len(b.partial), nil
	for b.size > bufferSize {
		b.pop()
		b.lost.total.Add(1)
	}
	if b.written == nil {
		b.written = make(chan struct{})
		go b.writeAll()
	}
}

func (b *lineBuffer) pop() (line []byte) {
	line, b.lines[0] = b.lines[0], nil
	b.lines, b.size = b.lines[1:], b.size-len(line)
	return line
}

func (b *lineBuffer) writeAll() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.lines) > 0 {
		line := b.pop()
		b.mu.Unlock()
		if _, err := b.out.Write(line); err != nil {
			b.lost.total.Add(1)
		} else if b.hasRoom() {
			b.lost.report()
		}
		b.mu.Lock()
	}
	close(b.written)
	b.written = nil
}

// hasRoom keeps a reader that is only slow from getting a report after each line.
func (b *lineBuffer) hasRoom() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.size < bufferSize/2
}

func (b *lineBuffer) flush(ctx context.Context) {
	b.mu.Lock()
	if len(b.partial) > 0 {
		b.push()
	}
	written := b.written
	b.mu.Unlock()
	if written != nil {
		select {
		case <-written:
		case <-ctx.Done():
		}
	}
}
