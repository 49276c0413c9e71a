package departure

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// FormatVersion is the version of every document in this package. Fields may be added within a version.
const FormatVersion = 1

// Versioned is embedded in each stored document. It always reads and writes as FormatVersion.
type Versioned struct {
	Version version `json:"version"`
}

type version struct{}

func (version) MarshalJSON() ([]byte, error) { return json.Marshal(FormatVersion) }

func (*version) UnmarshalJSON([]byte) error { return nil }

type document interface {
	Record | Past | Request | Report
}

// Encode returns a document as an annotation's value.
func Encode[D document](doc *D) (string, error) {
	text, err := json.Marshal(doc)
	return string(text), err
}

// Store puts a document under key, and keeps the fields of the one there that this release does not know.
// A nil document removes the key.
func Store[D document](annotations *map[string]string, key string, doc *D) error {
	if doc == nil {
		delete(*annotations, key)
		return nil
	}
	text, err := Encode(doc)
	if err != nil {
		return err
	}
	if stored, _ := Decode[D](*annotations, key); stored != nil {
		text = KeepUnknown[D]((*annotations)[key], text)
	} else if *annotations == nil {
		*annotations = map[string]string{}
	}
	(*annotations)[key] = text
	return nil
}

// Decode reads the document under key. It returns nil if there is none.
func Decode[D document](annotations map[string]string, key string) (*D, error) {
	text, ok := annotations[key]
	if !ok {
		return nil, nil
	}
	doc := new(D)
	if err := decode([]byte(text), doc); err != nil {
		return nil, fmt.Errorf("annotation %s is unreadable: %w", key, err)
	}
	return doc, nil
}

// current is how Encode starts a document. Seeing it saves one of two passes, for each of thousands of Nodes.
var current = fmt.Appendf(nil, `{"version":%d,`, FormatVersion)

func decode[D document](text []byte, doc *D) error {
	if bytes.HasPrefix(text, current) {
		return json.Unmarshal(text, doc)
	}
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(text, &header); err != nil {
		return err
	}
	switch {
	case header.Version > FormatVersion:
		return fmt.Errorf("its format version is %d and this release reads up to %d", header.Version, FormatVersion)
	case header.Version < 1:
		return errors.New("it has no format version")
	}
	return json.Unmarshal(text, doc)
}
