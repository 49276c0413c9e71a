package nodegroups

import (
	"path"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
)

// message is a protobuf message in its wire format. The field numbers below are those of cluster-autoscaler 1.34.
type message []byte

// all returns the values of a field. A number's value is its varint.
func (m message) all(field protowire.Number) (values []message) {
	for len(m) > 0 {
		number, kind, size := protowire.ConsumeField(m)
		if size < 0 {
			break
		}
		value := m[protowire.SizeTag(number):size]
		if kind == protowire.BytesType {
			value, _ = protowire.ConsumeBytes(value)
		}
		if m = m[size:]; number == field {
			values = append(values, value)
		}
	}
	return values
}

func (m message) get(field protowire.Number) message { return slices.Concat(m.all(field)...) }

func (m message) with(field protowire.Number, value message) message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), value)
}

func number(field protowire.Number, value int) message {
	return protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), uint64(value))
}

func (g *group) encode() message {
	return slices.Concat(message{}.with(1, message(g.Name)), number(2, g.Min), number(3, g.Max))
}

// serve carries each message as the unknown fields of an empty one.
func (c *Cloud) serve(_ any, stream grpc.ServerStream) error {
	var request, reply emptypb.Empty
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	method, _ := grpc.MethodFromServerStream(stream)
	c.mu.Lock()
	answer, err := c.answer(path.Base(method), message(request.ProtoReflect().GetUnknown()))
	c.mu.Unlock()
	if err != nil {
		return err
	}
	reply.ProtoReflect().SetUnknown([]byte(answer))
	return stream.SendMsg(&reply)
}

func (c *Cloud) answer(method string, request message) (reply message, err error) {
	named := func(field protowire.Number) *group {
		return c.find(func(g *group) bool { return g.Name == string(request.get(field)) })
	}
	switch method {
	case "Refresh", "Cleanup", "GPULabel", "GetAvailableGPUTypes":
	case "NodeGroups":
		for _, g := range c.groups {
			reply = reply.with(1, g.encode())
		}
	case "NodeGroupForNode":
		providerID := string(request.get(1).get(1))
		if g := c.find(func(g *group) bool { return slices.Contains(g.instances, providerID) }); g != nil {
			reply = reply.with(1, g.encode())
		}
	case "NodeGroupTargetSize":
		reply = number(1, named(1).target)
	case "NodeGroupNodes":
		const running = 1
		for _, id := range named(1).instances {
			reply = reply.with(1, message{}.with(1, message(id)).with(2, number(1, running)))
		}
	case "NodeGroupTemplateNodeInfo":
		var node []byte
		node, err = named(1).Template.Marshal()
		reply = reply.with(1, node).with(2, node)
	case "NodeGroupIncreaseSize":
		delta, _ := protowire.ConsumeVarint(request.get(1))
		g := named(2)
		g.target += int(delta)
		c.bought = append(c.bought, slices.Repeat([]string{g.Name}, int(delta))...)
	case "NodeGroupDeleteNodes":
		g := named(2)
		for _, node := range request.all(1) {
			g.instances = slices.DeleteFunc(g.instances, func(id string) bool { return id == string(node.get(1)) })
			g.target--
			c.deleted = append(c.deleted, string(node.get(2)))
		}
	default:
		err = status.Error(codes.Unimplemented, method)
	}
	return reply, err
}
