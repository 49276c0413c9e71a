package history

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
)

// Keys on a record's Lease.
const (
	// Label is on every such Lease. Its value is the record's class.
	Label = "nodesteward.dev/history"
	// InterruptionLabel is there, as "true", if the record has a spot or rebalance notice.
	InterruptionLabel = "nodesteward.dev/interruption"
	// ExpiresLabel holds Unix seconds. It is not departure.KeepUntilLabel, which status takes for a deleted Node.
	ExpiresLabel = "nodesteward.dev/history-expires"
	shardLabel   = "nodesteward.dev/history-shard"
	idLabel      = "nodesteward.dev/history-id"

	// summaryAnnotation is the record without its pods, as JSON. podsAnnotation is those, as JSON in gzip in base64.
	summaryAnnotation = "nodesteward.dev/history-summary"
	podsAnnotation    = "nodesteward.dev/history-pods"
)

// The classes of record. Each has its own limit, so that a wave of notices pushes no drain out.
const (
	classDrain = "drain"
	classBrief = "brief"
)

const (
	// DefaultTTL is how long a record is kept after its last write.
	DefaultTTL = 7 * 24 * time.Hour
	// MaxSize bounds the two annotations of a drain's record together, and maxSummary the first of them.
	MaxSize    = 32 << 10
	maxSummary = 8 << 10
	// maxUnpacked bounds what a reader unpacks.
	maxUnpacked = 4 << 20
)

func (r *Record) class() string {
	if r.DrainStarted.IsZero() {
		return classBrief
	}
	return classDrain
}

func (r *Record) hash() [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendf(nil, "%s %d", r.Node, r.Started.UnixMilli()))
}

// ID is the same for every copy of one departure's record.
func (r *Record) ID() string { return fmt.Sprintf("%.6x", r.hash()) }

// objectName joins a name and an ID into a valid name, however long the first is.
func objectName(name, id string) string {
	return strings.TrimRight(name[:min(len(name), 200)], ".-") + "-" + id
}

// Lease returns the record as it is stored, to be kept for ttl. Over MaxSize, it leaves pods out and counts them.
func (r Record) Lease(ttl time.Duration) (*coordinationv1.Lease, error) {
	pods := r.Pods
	r.Pods, r.Counts.Pods = nil, max(r.Counts.Pods, len(pods))
	packed, kept, err := packWithin(pods, MaxSize-maxSummary)
	if err != nil {
		return nil, err
	}
	r.Counts.Omitted = r.Counts.Pods - kept
	summary, err := r.summaryWithin(maxSummary)
	if err != nil {
		return nil, err
	}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: objectName("history-"+r.Node, r.ID()),
		Labels: map[string]string{
			Label: r.class(), idLabel: r.ID(), shardLabel: strconv.Itoa(int(r.hash()[0]) % shards),
			ExpiresLabel: strconv.FormatInt(r.Updated.Add(ttl).Unix(), 10),
		},
		Annotations: map[string]string{summaryAnnotation: string(summary)},
	}}
	if slices.ContainsFunc(r.Notices, Notice.IsInterruption) {
		lease.Labels[InterruptionLabel] = "true"
	}
	if kept > 0 {
		lease.Annotations[podsAnnotation] = packed
	}
	return lease, nil
}

// summaryWithin shortens the free texts until the JSON fits.
func (r Record) summaryWithin(size int) ([]byte, error) {
	r.Notices, r.Steps = slices.Clone(r.Notices), slices.Clone(r.Steps)
	for longest := 1000; longest > 0; longest /= 2 {
		r.Reason = shorten(r.Reason, longest)
		for i, n := range r.Notices {
			r.Notices[i].ID = shorten(n.ID, longest)
			r.Notices[i].Kind = shorten(n.Kind, longest)
			r.Notices[i].Detail = shorten(n.Detail, longest)
		}
		for i, step := range r.Steps {
			r.Steps[i].Reason = shorten(step.Reason, longest)
		}
		if text, err := json.Marshal(r); err != nil || len(text) <= size {
			return text, err
		}
	}
	return nil, fmt.Errorf("the record is over %d bytes without its pods", size)
}

func shorten(text string, longest int) string {
	if short := fmt.Sprintf("%.*s", longest, text); len(short) < len(text) {
		return short + "…"
	}
	return text
}

// packWithin packs as many pods as fit: first those that were hurt, then one of each workload, then the others.
func packWithin(pods []Pod, size int) (packed string, kept int, err error) {
	if len(pods) == 0 {
		return "", 0, nil
	}
	packed, err = pack(pods)
	if err != nil || len(packed) <= size {
		return packed, len(pods), err
	}
	var hurt, firsts, others []Pod
	named := map[workloadKey]bool{}
	for _, pod := range pods {
		switch key := keyOf(&pod); {
		case pod.Disrupted():
			hurt = append(hurt, pod)
		case !named[key]:
			firsts, named[key] = append(firsts, pod), true
		default:
			others = append(others, pod)
		}
	}
	pods = slices.Concat(hurt, firsts, others)
	for err == nil && len(packed) > size {
		pods = pods[:len(pods)*size/len(packed)*19/20]
		packed, err = pack(slices.SortedFunc(slices.Values(pods), comparePods))
	}
	return packed, len(pods), err
}

func comparePods(a, b Pod) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
}

// workloadKey names a workload in the cluster. A pod with no controller is its own.
type workloadKey struct{ kind, namespace, name string }

func keyOf(pod *Pod) workloadKey {
	return workloadKey{cmp.Or(pod.Workload.Kind, "Pod"), pod.Namespace, cmp.Or(pod.Workload.Name, pod.Name)}
}

func pack(pods []Pod) (string, error) {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(zipper).Encode(pods), zipper.Close())
	return base64.StdEncoding.EncodeToString(packed.Bytes()), err
}

// ReadSummary returns the record in a Lease, without its pods.
func ReadSummary(lease *coordinationv1.Lease) (*Record, error) {
	var stored struct {
		Record
		Version int `json:"version"`
	}
	// A field of the wrong type is an error that still leaves the version read.
	err := json.Unmarshal([]byte(lease.Annotations[summaryAnnotation]), &stored)
	switch {
	case lease.Annotations[summaryAnnotation] == "":
		err = errNoRecord
	case stored.Version > departure.FormatVersion:
		err = fmt.Errorf("its format version is %d and this release reads up to %d", stored.Version, departure.FormatVersion)
	case err == nil && stored.Version < 1:
		err = errors.New("it has no format version")
	}
	if err != nil {
		return nil, unreadable(lease, err)
	}
	stored.correctCause()
	return &stored.Record, nil
}

var errNoRecord = errors.New("it holds no record")

func unreadable(lease *coordinationv1.Lease, err error) error {
	return fmt.Errorf("cannot read Lease %s/%s: %w", lease.Namespace, lease.Name, err)
}

// Read returns the whole record in a Lease.
func Read(lease *coordinationv1.Lease) (*Record, error) {
	record, err := ReadSummary(lease)
	if err == nil {
		record.Pods, err = ReadPods(lease, "")
	}
	if err != nil {
		return nil, err
	}
	return record, nil
}

// ReadPods returns those pods of the record in a Lease of which some part holds the text.
// Finding that out is much quicker than parsing them.
func ReadPods(lease *coordinationv1.Lease, text string) (pods []Pod, err error) {
	packed, ok := lease.Annotations[podsAnnotation]
	if !ok {
		return nil, nil
	}
	unpacked, err := unpack(packed)
	if err == nil && strings.Contains(unpacked, text) {
		pods, err = podsWith(unpacked, text)
	}
	if err != nil {
		return nil, unreadable(lease, fmt.Errorf("its pods: %w", err))
	}
	return pods, nil
}

// podsWith splits the list with gjson, because encoding/json spends most of a query on the pods that it then drops.
func podsWith(list, text string) (pods []Pod, err error) {
	parsed := gjson.Parse(list)
	if !parsed.IsArray() || !gjson.Valid(list) {
		return nil, errors.New("they are not a list in JSON")
	}
	for _, pod := range parsed.ForEach {
		if err == nil && strings.Contains(pod.Raw, text) {
			pods = append(pods, Pod{})
			err = json.Unmarshal([]byte(pod.Raw), &pods[len(pods)-1])
		}
	}
	return pods, err
}

// unpacker is pooled, because a gzip reader holds a window of 32 KiB, which is more than most records unpack to.
type unpacker struct {
	unzipper gzip.Reader
	unpacked bytes.Buffer
}

var unpackers = sync.Pool{New: func() any { return new(unpacker) }}

func unpack(packed string) (string, error) {
	u := unpackers.Get().(*unpacker)
	defer unpackers.Put(u)
	zipped, err := base64.StdEncoding.DecodeString(packed)
	if err = cmp.Or(err, u.unzipper.Reset(bytes.NewReader(zipped))); err != nil {
		return "", err
	}
	u.unpacked.Reset()
	_, err = u.unpacked.ReadFrom(io.LimitReader(&u.unzipper, maxUnpacked+1))
	if u.unpacked.Len() > maxUnpacked {
		return "", fmt.Errorf("they unpack to over %d MiB", maxUnpacked>>20)
	}
	return u.unpacked.String(), err
}
