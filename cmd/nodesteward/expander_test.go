package main

import (
	"os/exec"
	"strings"
	"testing"
)

func TestTheAgentDoesNotLinkGRPC(t *testing.T) {
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	if strings.Contains(string(packages), "google.golang.org/grpc") {
		t.Error("nodesteward links gRPC, which costs memory on every node; only nodesteward-expander may")
	}
}
