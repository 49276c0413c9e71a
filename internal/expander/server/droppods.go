package server

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
)

// Each option repeats every pending pod that fits it, so a request can be gigabytes, and gRPC holds a whole message
// in memory. The expander reads no pod, so they are dropped from the stream before gRPC sees it.

const (
	// maxMessage bounds what is left of a request: the IDs and the Nodes.
	maxMessage = 16 << 20
	// A gRPC message follows one byte that says whether it is compressed, and four with its length.
	prefixSize = 5
)

var (
	errTooLarge  = fmt.Errorf("the request is over %d MiB without its pods", maxMessage>>20)
	errMalformed = errors.New("the request is not valid protobuf")
)

// dropPods reads a gRPC message with its prefix, and returns one that has only the fields that decodeRequest reads.
func dropPods(body io.Reader) ([]byte, error) {
	in, out := &stream{Reader: bufio.NewReaderSize(body, 64<<10)}, make([]byte, prefixSize)
	if _, err := io.ReadFull(in.Reader, out); err != nil {
		return nil, err
	}
	if out[0] != 0 {
		return nil, errors.New("the request is compressed")
	}
	err := in.eachField(uint64(binary.BigEndian.Uint32(out[1:])), func(number protowire.Number, size uint64) (err error) {
		var value []byte
		switch number {
		case optionsField:
			err = in.eachField(size, func(number protowire.Number, size uint64) error {
				if number != groupIDField {
					return nil
				}
				id, err := in.read(size)
				value = appendField(nil, groupIDField, id)
				return err
			})
		case nodeMapField, nodeBytesMapField:
			value, err = in.read(size)
		default:
			return nil
		}
		if len(out)+len(value) > maxMessage {
			return errTooLarge
		}
		out = appendField(out, number, value)
		return err
	})
	binary.BigEndian.PutUint32(out[1:], uint32(len(out)-prefixSize))
	return out, err
}

// stream reads protobuf without holding it.
type stream struct {
	*bufio.Reader
	offset uint64
}

func (s *stream) ReadByte() (byte, error) {
	s.offset++
	return s.Reader.ReadByte()
}

func (s *stream) read(size uint64) ([]byte, error) {
	if size > maxMessage {
		return nil, errTooLarge
	}
	value := make([]byte, size)
	s.offset += size
	_, err := io.ReadFull(s.Reader, value)
	return value, err
}

// eachField calls visit at the start of each string, bytes or message field in the next size bytes. It skips what visit leaves unread.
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
	switch number, kind = protowire.DecodeTag(tag); kind {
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
