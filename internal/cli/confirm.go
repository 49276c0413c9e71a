package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Confirm asks a question, and returns nil only if the answer is yes.
func Confirm(ctx context.Context, in io.Reader, out io.Writer, question string) error {
	fmt.Fprint(out, question, " [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(in).ReadString('\n') // an error leaves the answer empty
		answers <- line
	}()
	select {
	case <-ctx.Done():
	case answer := <-answers:
		if word := strings.ToLower(strings.TrimSpace(answer)); word == "y" || word == "yes" {
			return nil
		} else if answer != "" {
			return errors.New("nothing was started")
		}
	}
	fmt.Fprintln(out)
	return errors.New("there was no answer, so nothing was started; pass --yes to start without asking")
}
