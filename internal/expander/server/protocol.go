package server

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodesteward/nodesteward/internal/expander"
)

// cluster-autoscaler's expander protocol. Its own Go module would pull in all of Kubernetes, and has only one version's fields.
const (
	serviceName = "grpcplugin.Expander"
	methodName  = "BestOptions"

	// optionsField is in the request and in the reply.
	optionsField protowire.Number = 1
	// Both map a group's ID to a Node in protobuf. Up to 1.34.1 the autoscaler sends the first, from 1.35 the second, and between them both.
	nodeMapField      protowire.Number = 2
	nodeBytesMapField protowire.Number = 3

	// groupIDField is the only field of an option that the autoscaler reads in a reply.
	groupIDField protowire.Number = 1

	mapKeyField   protowire.Number = 1
	mapValueField protowire.Number = 2
)

const maxGroups = 2000

var errTooManyGroups = fmt.Errorf("the request has over %d groups", maxGroups)

// eachField calls visit for each string, bytes or message field, and skips the others.
func eachField(message []byte, visit func(protowire.Number, []byte) error) error {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return protowire.ParseError(size)
		}
		if kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tagSize:])
			if err := visit(number, value); err != nil {
				return err
			}
		}
		message = message[size:]
	}
	return nil
}

// field returns the last value of a field, as protobuf has it.
func field(message []byte, wanted protowire.Number) (found []byte, err error) {
	err = eachField(message, func(number protowire.Number, value []byte) error {
		if number == wanted {
			found = value
		}
		return nil
	})
	return found, err
}

func appendField(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}

func decodeRequest(message []byte) (expander.Request, error) {
	request, encoded := expander.Request{Templates: map[string]*corev1.Node{}}, map[string][]byte{}
	err := eachField(message, func(number protowire.Number, value []byte) (err error) {
		var id []byte
		switch number {
		case optionsField:
			id, err = field(value, groupIDField)
			request.Groups = append(request.Groups, string(id))
		case nodeMapField, nodeBytesMapField:
			if id, err = field(value, mapKeyField); err == nil {
				encoded[string(id)], err = field(value, mapValueField)
			}
		}
		if max(len(request.Groups), len(encoded)) > maxGroups {
			return errTooManyGroups
		}
		return err
	})
	if err != nil {
		return request, err
	}
	if len(request.Groups) == 0 {
		return request, errors.New("the request has no options")
	}
	for id, template := range encoded {
		if request.Templates[id], err = decodeTemplate(template); err != nil {
			return request, fmt.Errorf("the Node of group %.100q: %w", id, err)
		}
	}
	return request, nil
}

// decodeTemplate reads only a Node's metadata. Most of a Node is its list of images.
func decodeTemplate(encoded []byte) (*corev1.Node, error) {
	const metadataField = 1
	var n corev1.Node
	metadata, err := field(encoded, metadataField)
	if err == nil {
		err = n.ObjectMeta.Unmarshal(metadata)
	}
	return &n, err
}

func encodeReply(groups []string) (message []byte) {
	for _, id := range groups {
		message = appendField(message, optionsField, appendField(nil, groupIDField, []byte(id)))
	}
	return message
}
