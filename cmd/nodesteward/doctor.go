package main

import (
	"context"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
)

func newDoctorCommand() *cobra.Command { return &cobra.Command{Use: "doctor"} }

// finding is the doctor's to define, as an alias of its own type: drain --dry-run prints it with String, or as JSON.
type finding struct{}

func (finding) String() string { return "" }

// findingsForNode returns the findings about the pods of one node, for drain --dry-run.
func findingsForNode(context.Context, *rest.Config, string) ([]finding, error) { return nil, nil }
