package server

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/nodesteward/nodesteward/internal/expander/server/protocol"
)

// Each option repeats every pending pod that fits it, so a request can be gigabytes, and gRPC holds a whole message
// in memory. The expander reads no pod, so they are dropped from the stream before gRPC sees it.

const (
	// maxMessage bounds what is left of a request: the IDs and the Nodes.
	maxMessage = 16 << 20
	// maxGroups is checked while reading, because a decoded group takes many times the bytes of its shortest encoding.
	maxGroups = 2000
	// maxFraming holds the tags and lengths of an option and two map entries for each group.
	maxFraming = 64 * maxGroups
	// A gRPC message follows one byte that says whether it is compressed, and four with its length.
	prefixSize = 5
)

// The fields of expander.proto that are kept.
const (
	optionsField      protowire.Number = 1
	nodeMapField      protowire.Number = 2
	nodeBytesMapField protowire.Number = 3

	groupIDField protowire.Number = 1
)

var (
	errTooLarge      = fmt.Errorf("the request is over %d MiB without its pods", maxMessage>>20)
	errTooManyGroups = fmt.Errorf("the request has over %d groups", maxGroups)
	errMalformed     = errors.New("the request is not valid protobuf")
)

// dropPods reads a gRPC message with its prefix, and returns one that has only the fields of expander.proto.
func dropPods(body io.Reader) ([]byte, error) {
	in, prefix := &stream{Reader: bufio.NewReaderSize(body, 64<<10)}, make([]byte, prefixSize)
	if _, err := io.ReadFull(in.Reader, prefix); err != nil {
		return nil, err
	}
	if prefix[0] != 0 {
		return nil, errors.New("the request is compressed")
	}
	request := &protocol.BestOptionsRequest{}
	err := in.eachField(uint64(binary.BigEndian.Uint32(prefix[1:])), func(number protowire.Number, size uint64) (err error) {
		switch number {
		case optionsField:
			err = in.addOption(request, size)
		case nodeMapField, nodeBytesMapField:
			err = in.addField(request, number, size)
		}
		if max(len(request.Options), len(request.NodeMap), len(request.NodeBytesMap)) > maxGroups {
			return errTooManyGroups
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	binary.BigEndian.PutUint32(prefix[1:], uint32(proto.Size(request)))
	return proto.MarshalOptions{}.MarshalAppend(prefix, request)
}

// addOption reads an option's ID, and skips its pods.
func (s *stream) addOption(request *protocol.BestOptionsRequest, size uint64) error {
	option := &protocol.Option{}
	request.Options = append(request.Options, option)
	return s.eachField(size, func(number protowire.Number, size uint64) error {
		if number != groupIDField {
			return nil
		}
		return s.addField(option, number, size)
	})
}

// addField reads a field whole, and has the library decode it into a message.
func (s *stream) addField(into proto.Message, number protowire.Number, size uint64) error {
	s.kept += size
	if s.kept > maxMessage {
		return errTooLarge
	}
	header := protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.BytesType), size)
	field := append(header, make([]byte, size)...)
	s.offset += size
	if _, err := io.ReadFull(s.Reader, field[len(header):]); err != nil {
		return err
	}
	if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(field, into); err != nil {
		return errMalformed
	}
	return nil
}

// stream reads protobuf without holding it.
type stream struct {
	*bufio.Reader
	offset uint64
	// kept is how many bytes were read and not skipped.
	kept uint64
}

func (s *stream) ReadByte() (byte, error) {
	s.offset++
	return s.Reader.ReadByte()
}

// eachField calls visit at the start of each string, bytes or message field in the next size bytes.
// It skips what visit leaves unread.
func (s *stream) eachField(size uint64, visit func(number protowire.Number, size uint64) error) error {
	for end := s.offset + size; s.offset < end; {
		number, kind, size, err := s.fieldHeader()
		if err != nil {
			return err
		}
		if s.offset > end || size > end-s.offset {
			return errMalformed
		}
		next := s.offset + size
		if kind == protowire.BytesType {
			if err := visit(number, size); err != nil {
				return err
			}
		}
		if _, err := s.Discard(int(next - s.offset)); err != nil {
			return err
		}
		s.offset = next
	}
	return nil
}

// fieldHeader returns how much of the field is left to read. It reads a varint whole.
func (s *stream) fieldHeader() (number protowire.Number, kind protowire.Type, size uint64, err error) {
	tag, err := binary.ReadUvarint(s)
	if err != nil {
		return 0, 0, 0, err
	}
	number, kind = protowire.DecodeTag(tag)
	switch kind {
	case protowire.BytesType:
		size, err = binary.ReadUvarint(s)
	case protowire.VarintType:
		_, err = binary.ReadUvarint(s)
	case protowire.Fixed32Type:
		size = 4
	case protowire.Fixed64Type:
		size = 8
	default:
		err = errMalformed
	}
	return number, kind, size, err
}
