package cli

import (
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/pflag"
)

// Format is the value of -o.
type Format string

// The formats.
const (
	Text Format = "text"
	JSON Format = "json"
)

// FormatVar defines -o.
func FormatVar(flags *pflag.FlagSet, target *Format) {
	*target = Text
	flags.VarP(choiceValue[Format]{target, []Format{Text, JSON}}, "output", "o", "output format: text or json")
}

// PrintJSON writes one indented document.
func PrintJSON[T any](w io.Writer, doc T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(doc)
}

// Print writes doc as JSON, or calls text, as the format says.
func Print[T any](w io.Writer, format Format, doc T, text func(io.Writer) error) error {
	if format == JSON {
		return PrintJSON(w, doc)
	}
	return text(w)
}

// Count writes a number with its noun, which takes an s unless the number is 1.
func Count(n int, noun string) string { return CountAs(n, noun, noun+"s") }

// CountAs is Count for words that change in another way.
func CountAs(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return strconv.Itoa(n) + " " + many
}

// Escape makes untrusted text safe for one line of a terminal, by escaping unprintable characters.
func Escape(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// TerminalWidth returns the columns of the terminal behind w, or 0 if w is none or cannot redraw.
func TerminalWidth(w io.Writer) int { return ScreenOf(w).Width }
