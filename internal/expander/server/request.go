package server

import (
	"errors"
	"fmt"
	"maps"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/expander"
	"github.com/nodesteward/nodesteward/internal/expander/server/protocol"
)

// convertRequest gives the same request for each version of the protocol.
func convertRequest(in *protocol.BestOptionsRequest) (expander.Request, error) {
	if len(in.Options) == 0 {
		return expander.Request{}, errors.New("the request has no options")
	}
	request := expander.Request{Templates: map[string]*corev1.Node{}}
	for _, option := range in.Options {
		request.Groups = append(request.Groups, option.NodeGroupId)
	}
	templates := map[string][]byte{}
	maps.Copy(templates, in.NodeMap)
	maps.Copy(templates, in.NodeBytesMap)
	for id, encoded := range templates {
		node, err := decodeTemplate(encoded)
		if err != nil {
			return expander.Request{}, fmt.Errorf("the Node of group %.100q: %w", id, err)
		}
		request.Templates[id] = node
	}
	return request, nil
}

// decodeTemplate reads only a Node's metadata.
func decodeTemplate(encoded []byte) (*corev1.Node, error) {
	var template protocol.Node
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(encoded, &template); err != nil {
		return nil, err
	}
	node := &corev1.Node{}
	return node, node.ObjectMeta.Unmarshal(template.Metadata)
}

func newResponse(groups []string) *protocol.BestOptionsResponse {
	response := &protocol.BestOptionsResponse{}
	for _, id := range groups {
		response.Options = append(response.Options, &protocol.Option{NodeGroupId: id})
	}
	return response
}
