// Package parts finds the programs that the lab runs.
package parts

import (
	"context"
	"fmt"
	"os/exec"
)

// Find returns the path of a program.
func Find(_ context.Context, name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%s is needed: install it and put it on PATH: %w", name, err)
	}
	return path, nil
}
