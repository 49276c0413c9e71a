package main

import (
	"context"

	"github.com/nodesteward/nodesteward/internal/cli"
	"github.com/nodesteward/nodesteward/internal/kube"
)

// connectToNode returns the whole name of the Node that an argument names. A malformed one is refused before any request.
func connectToNode(ctx context.Context, cluster cli.Cluster, text string) (api *kube.Client, name string, err error) {
	if _, err = cli.ParseNode(text); err != nil {
		return nil, "", err
	}
	if api, err = cluster.Connect(); err != nil {
		return nil, "", err
	}
	name, err = cli.FindNode(ctx, api.Nodes(), text)
	return api, name, err
}
