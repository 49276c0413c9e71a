package cli

import (
	"fmt"
	"io"
	"strings"
)

// Line is one fact. Its key stays the same while its text changes.
type Line struct{ Key, Text string }

// Progress shows facts that change: redrawn in place on a terminal, else as a line for each change.
type Progress struct {
	out   io.Writer
	drawn int
	said  map[string]string
}

// NewProgress returns a Progress that writes to out.
func NewProgress(out io.Writer) *Progress { return &Progress{out: out, said: map[string]string{}} }

// Redraws reports whether it writes to a terminal.
func (p *Progress) Redraws() bool { return TerminalWidth(p.out) > 0 }

// Show brings the output up to date.
func (p *Progress) Show(lines []Line) {
	width := TerminalWidth(p.out)
	if width == 0 {
		for _, l := range lines {
			if p.said[l.Key] != l.Text {
				p.said[l.Key] = l.Text
				fmt.Fprintln(p.out, Escape(l.Text))
			}
		}
		return
	}
	var screen strings.Builder
	if p.drawn > 0 {
		fmt.Fprintf(&screen, "\x1b[%dA\x1b[J", p.drawn)
	}
	rows := fit(lines, width)
	for _, row := range rows {
		fmt.Fprintln(&screen, row)
	}
	p.drawn = len(rows)
	fmt.Fprint(p.out, screen.String())
}

// fit breaks long lines while a terminal of 24 rows has room, and cuts the rest.
// A line that the terminal wrapped, or that scrolled away, would put the next redraw off.
func fit(lines []Line, width int) (rows []string) {
	const indent, maxRows = "      ", 23
	spare, columns := maxRows-len(lines), width-1
	for _, l := range lines {
		text := []rune(Escape(l.Text))
		for ; len(text) > columns && columns > len(indent) && spare > 0; spare-- {
			row := string(text[:columns])
			if space := strings.LastIndexByte(row, ' '); space > len(indent) {
				row = row[:space+1]
			}
			rows, text = append(rows, row), []rune(indent+strings.TrimPrefix(string(text), row))
		}
		rows = append(rows, string(text[:min(len(text), columns)]))
	}
	return rows
}
