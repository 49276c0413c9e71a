package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/nodesteward/nodesteward/internal/wake"
)

// Screen is the size of a terminal. A size of 0 is no limit, as in a pipe or a file.
type Screen struct{ Width, Height int }

// ScreenOf returns the size of the terminal behind w, or no limits if w is none or cannot redraw.
func ScreenOf(w io.Writer) Screen {
	file, ok := w.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return Screen{}
	}
	width, height, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return Screen{}
	}
	return Screen{width, height}
}

// Wrap escapes untrusted text, and breaks it between words. The first line starts with prefix, and the others are indented as far.
func (s Screen) Wrap(prefix, text string) (lines []string) {
	rest, indent := []rune(Escape(text)), len([]rune(prefix))
	for room := s.Width - indent; room > 0 && len(rest) > room; prefix = strings.Repeat(" ", indent) {
		end := room
		for end > 0 && rest[end] != ' ' {
			end--
		}
		if end == 0 {
			end = room
		}
		lines = append(lines, prefix+strings.TrimRight(string(rest[:end]), " "))
		rest = []rune(strings.TrimLeft(string(rest[end:]), " "))
	}
	return append(lines, prefix+string(rest))
}

// Shorten cuts out the middle, because similar names differ at the start or the end.
func Shorten(text string, width int) string {
	runes := []rune(text)
	if len(runes) <= width {
		return text
	}
	head := width / 2
	return string(runes[:head]) + "…" + string(runes[len(runes)-(width-head-1):])
}

// PrintLines ends each line with a newline, and writes them all at once.
func PrintLines(w io.Writer, lines []string) error {
	if len(lines) == 0 {
		return nil
	}
	_, err := fmt.Fprintln(w, strings.Join(lines, "\n"))
	return err
}

const (
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l" // alternate screen, no cursor, no wrapping
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	home        = "\x1b[H"
	clearLine   = "\x1b[2K"
	clearBelow  = "\x1b[J"
)

// Redraw fills a terminal with a new frame after each interval, until ctx ends or q is pressed.
func Redraw(ctx context.Context, terminal io.Writer, interval time.Duration, frame func(context.Context, Screen) []string) error {
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	if state, err := term.MakeRaw(int(os.Stdin.Fd())); err == nil {
		defer term.Restore(int(os.Stdin.Fd()), state) //nolint:errcheck // the terminal has gone
		go waitForQuitKey(os.Stdin, quit)
	}
	fmt.Fprint(terminal, enterScreen)
	defer fmt.Fprint(terminal, leaveScreen)

	for ctx.Err() == nil {
		screen := ScreenOf(terminal)
		lines := frame(ctx, screen)
		if screen.Height > 0 && len(lines) > screen.Height {
			lines = append(lines[:screen.Height-1], "…")
		}
		// The rest of the screen is cleared before the last line is drawn: after a full line, that would erase its last character.
		last := max(0, len(lines)-1)
		var text strings.Builder
		for _, line := range lines[:last] {
			text.WriteString(clearLine + line + "\r\n")
		}
		if _, err := fmt.Fprint(terminal, home, text.String(), clearBelow, strings.Join(lines[last:], "")); err != nil {
			return err
		}
		wake.Sleep(ctx, interval)
	}
	return nil
}

// waitForQuitKey takes Ctrl-C as a key, since a raw terminal sends no signal for it.
func waitForQuitKey(keys io.Reader, quit func()) {
	defer quit()
	for key := make([]byte, 1); !strings.ContainsAny(string(key), "qQ\x03\x04"); {
		if _, err := keys.Read(key); err != nil {
			return
		}
	}
}
