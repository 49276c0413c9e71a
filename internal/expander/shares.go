package expander

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxSharesFile = 256 << 10
	// roundingSlack lets three shares of 33.4% pass for the whole.
	roundingSlack = 0.5
)

// Shares are the targets for the mix of a cluster's CPUs.
type Shares struct {
	byGroup bool
	// percent is by lower-case name. rest is what that leaves for all others together.
	percent map[string]float64
	rest    float64
}

// readShares returns nil if the file is absent or empty.
func readShares(path string) (*Shares, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxSharesFile+1))
	if err != nil {
		return nil, err
	}
	shares, err := parseShares(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return shares, nil
}

func parseShares(text []byte) (*Shares, error) {
	if len(text) > maxSharesFile {
		return nil, fmt.Errorf("it is over %d KiB", maxSharesFile>>10)
	}
	root, err := onlyDocument(text)
	if err != nil || root == nil {
		return nil, err
	}
	if root.Kind != yaml.MappingNode {
		return nil, faultAt(root, "want instanceTypes: or groups:, with a share on each line below it")
	}
	var shares *Shares
	for i := 0; i < len(root.Content); i += 2 {
		key, entries := root.Content[i], root.Content[i+1]
		switch {
		case key.Value != "instanceTypes" && key.Value != "groups":
			return nil, faultAt(key, "%.60q is not instanceTypes or groups", key.Value)
		case isEmpty(entries):
			continue
		case shares != nil:
			return nil, faultAt(key, "give one list of shares, either instanceTypes or groups")
		}
		shares, err = parseEntries(entries)
		if err != nil {
			return nil, err
		}
		shares.byGroup = key.Value == "groups"
	}
	return shares, nil
}

// onlyDocument returns nil if the text holds nothing but comments and separators.
func onlyDocument(text []byte) (root *yaml.Node, _ error) {
	// A no-break space is what copying from a web page makes of an indent.
	decoder := yaml.NewDecoder(bytes.NewReader(bytes.ReplaceAll(text, []byte("\u00a0"), []byte(" "))))
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, err
		case isEmpty(document.Content[0]):
		case root != nil:
			return nil, faultAt(document.Content[0], "a second document starts here")
		default:
			root = document.Content[0]
		}
	}
}

func isEmpty(n *yaml.Node) bool {
	return n.Tag == "!!null" || n.Kind == yaml.MappingNode && len(n.Content) == 0
}

var (
	shareText = regexp.MustCompile(`^(\d+(?:[.,]\d+)?)\s*(%?)$`)
	nameText  = regexp.MustCompile(`^[[:graph:]][[:print:]]*$`)
)

func parseEntries(entries *yaml.Node) (*Shares, error) {
	if entries.Kind != yaml.MappingNode {
		return nil, faultAt(entries, "want a name and a share on each line, such as m7i.xlarge: 40%%")
	}
	shares := &Shares{percent: map[string]float64{}}
	var sum float64
	var withoutSign *yaml.Node
	for i := 0; i < len(entries.Content); i += 2 {
		key, value := entries.Content[i], entries.Content[i+1]
		name, match := strings.ToLower(strings.TrimSpace(key.Value)), shareText.FindStringSubmatch(strings.TrimSpace(value.Value))
		_, repeated := shares.percent[name]
		switch {
		case !nameText.MatchString(name):
			return nil, faultAt(key, "%+.60q is not a name", key.Value)
		case repeated:
			return nil, faultAt(key, "%.60q is listed twice", key.Value)
		case match == nil || value.Kind != yaml.ScalarNode:
			return nil, faultAt(key, "the share of %.60q is %.60q; want a percentage, such as 40%%", key.Value, value.Value)
		case match[2] == "" && withoutSign == nil:
			withoutSign = value
		}
		shares.percent[name], _ = strconv.ParseFloat(strings.Replace(match[1], ",", ".", 1), 64) // too large is +Inf, refused next
		sum += shares.percent[name]
		if sum > 100+roundingSlack {
			return nil, faultAt(key, "the shares add up to %.4g%% here; want at most 100%%", sum)
		}
	}
	if withoutSign != nil && math.Abs(sum-100) > roundingSlack {
		return nil, faultAt(withoutSign,
			"%s could be a weight or a fraction, since the shares do not add up to 100; write a percentage, such as 40%%",
			withoutSign.Value)
	}
	shares.rest = max(100-sum, 0)
	return shares, nil
}

func faultAt(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", n.Line, fmt.Sprintf(format, args...))
}
