// Package autoscalerfake calls a gRPC expander as each version of cluster-autoscaler does.
//
// It shares no code with the expander: the protobuf library encodes its messages from a description of the protocol.
package autoscalerfake

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// protocol has bytes in place of Nodes and Pods, and entries in place of maps. Both are the same on the wire.
const protocol = `name: "expander.proto" syntax: "proto3"
message_type { name: "Request"
	field { name: "options"      number: 1 label: LABEL_REPEATED type_name: "Option" }
	field { name: "nodeMap"      number: 2 label: LABEL_REPEATED type_name: "Entry" }
	field { name: "nodeBytesMap" number: 3 label: LABEL_REPEATED type_name: "Entry" } }
message_type { name: "Reply"
	field { name: "options" number: 1 label: LABEL_REPEATED type_name: "Option" } }
message_type { name: "Option"
	field { name: "nodeGroupId" number: 1 type: TYPE_STRING }
	field { name: "nodeCount"   number: 2 type: TYPE_INT32 }
	field { name: "debug"       number: 3 type: TYPE_STRING }
	field { name: "pod"         number: 4 label: LABEL_REPEATED type: TYPE_BYTES }
	field { name: "podBytes"    number: 5 label: LABEL_REPEATED type: TYPE_BYTES } }
message_type { name: "Entry"
	field { name: "key"   number: 1 type: TYPE_STRING }
	field { name: "value" number: 2 type: TYPE_BYTES } }`

var messages = func() protoreflect.MessageDescriptors {
	var description descriptorpb.FileDescriptorProto
	parseErr := prototext.Unmarshal([]byte(protocol), &description)
	file, err := protodesc.NewFile(&description, nil)
	if err = errors.Join(parseErr, err); err != nil {
		panic(err)
	}
	return file.Messages()
}()

// Version says in which fields a range of releases sends Nodes and pods.
type Version struct {
	Name        string
	nodes, pods []protoreflect.Name
}

// The versions of the protocol.
var (
	Old      = Version{"1.28 to 1.34.1", []protoreflect.Name{"nodeMap"}, []protoreflect.Name{"pod"}}
	Both     = Version{"1.34.2 to 1.34.5", []protoreflect.Name{"nodeMap", "nodeBytesMap"}, []protoreflect.Name{"pod", "podBytes"}}
	New      = Version{"1.35 to 1.37", []protoreflect.Name{"nodeBytesMap"}, []protoreflect.Name{"podBytes"}}
	Versions = []Version{Old, Both, New}
)

// Option is a group that could grow, with its template and the pending pods that would fit there.
type Option struct {
	ID   string
	Node *corev1.Node
	Pods []*corev1.Pod
}

func field(m protoreflect.Message, name protoreflect.Name) protoreflect.FieldDescriptor {
	return m.Descriptor().Fields().ByName(name)
}

func add(m protoreflect.Message, name protoreflect.Name) protoreflect.Message {
	return m.Mutable(field(m, name)).List().AppendMutable().Message()
}

// Request builds the message that this version would send.
func (v Version) Request(options ...Option) *dynamicpb.Message {
	request, pods := dynamicpb.NewMessage(messages.ByName("Request")), map[*corev1.Pod][]byte{}
	for _, o := range options {
		option := add(request, "options")
		option.Set(field(option, "nodeGroupId"), protoreflect.ValueOfString(o.ID))
		option.Set(field(option, "nodeCount"), protoreflect.ValueOfInt32(300))
		option.Set(field(option, "debug"), protoreflect.ValueOfString("about "+o.ID))
		for _, pod := range o.Pods {
			if pods[pod] == nil {
				pods[pod], _ = pod.Marshal() // no field of a Pod or a Node can fail
			}
			for _, name := range v.pods {
				option.Mutable(field(option, name)).List().Append(protoreflect.ValueOfBytes(pods[pod]))
			}
		}
		if o.Node == nil {
			continue
		}
		node, _ := o.Node.Marshal()
		for _, name := range v.nodes {
			entry := add(request, name)
			entry.Set(field(entry, "key"), protoreflect.ValueOfString(o.ID))
			entry.Set(field(entry, "value"), protoreflect.ValueOfBytes(node))
		}
	}
	return request
}

// Client is one connection to an expander.
type Client struct{ *grpc.ClientConn }

// Dial trusts only the given authority, which it reads once. The certificate must be for host.
func Dial(address, host string, authority []byte) (Client, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(authority) {
		return Client{}, fmt.Errorf("there is no certificate in %q", authority)
	}
	secured := credentials.NewTLS(&tls.Config{RootCAs: roots, ServerName: host})
	connection, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(secured), grpc.WithNoProxy())
	return Client{connection}, err
}

// BestOptions sends any protobuf message, and returns the IDs in the reply.
func (c Client) BestOptions(ctx context.Context, request protoreflect.ProtoMessage) (ids []string, err error) {
	reply := dynamicpb.NewMessage(messages.ByName("Reply"))
	if err := c.Invoke(ctx, "/grpcplugin.Expander/BestOptions", request, reply); err != nil {
		return nil, err
	}
	options := reply.Get(field(reply, "options")).List()
	for i := range options.Len() {
		option := options.Get(i).Message()
		ids = append(ids, option.Get(field(option, "nodeGroupId")).String())
	}
	return ids, nil
}

// Template builds a group's Node, with the labels that EKS gives it. capacityType is SPOT or ON_DEMAND.
func Template(instanceType, zone, capacityType string) *corev1.Node {
	var n corev1.Node
	n.Labels = map[string]string{
		corev1.LabelInstanceTypeStable: instanceType, corev1.LabelTopologyZone: zone, "eks.amazonaws.com/capacityType": capacityType,
	}
	return &n
}

// Options builds spot groups of type-0, type-1 and so on in zone a. Each has a Node of 7 kB, and that many pods of 2 kB.
func Options(groups, podsEach int) []Option {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web", Annotations: map[string]string{"filler": strings.Repeat("x", 1950)}}}
	all := make([]Option, groups)
	for i := range all {
		node := Template(fmt.Sprint("type-", i), "a", "SPOT")
		node.Status.Images = slices.Repeat([]corev1.ContainerImage{{Names: []string{strings.Repeat("i", 130)}}}, 50)
		all[i] = Option{ID: fmt.Sprint("group-", i), Node: node, Pods: slices.Repeat([]*corev1.Pod{pod}, podsEach)}
	}
	return all
}
