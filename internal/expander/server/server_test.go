package server

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/expander"
	"github.com/nodesteward/nodesteward/internal/expander/server/protocol"
	"github.com/nodesteward/nodesteward/internal/history"
	"github.com/nodesteward/nodesteward/internal/serving/servingcert"
	"github.com/nodesteward/nodesteward/test/lab"
	"github.com/nodesteward/nodesteward/test/lab/autoscalerfake"
	"github.com/nodesteward/nodesteward/test/lab/kubefake"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve starts a server whose history has a spot notice for type-0 in zone a.
func serve(t testing.TB) autoscalerfake.Client {
	lease, err := history.Record{
		Node: "gone", Instance: departure.Instance{Type: "type-0", Zone: "a"},
		Notices: []history.Notice{{Source: departure.Spot, Seen: time.Now()}},
	}.Lease(history.DefaultTTL)
	must(t, err)
	lease.Namespace = "system"
	api, log := kubefake.New(lease), slog.New(slog.DiscardHandler)
	authority := &servingcert.Authority{Secrets: api.Secrets("system"), Secret: "tls", Host: "expander.system.svc", Log: log}
	must(t, authority.Sync(t.Context()))
	secret, err := authority.Secrets.Get(t.Context(), "tls", metav1.GetOptions{})
	must(t, err)

	calls, callsErr := net.Listen("tcp", "127.0.0.1:0")
	probes, probesErr := net.Listen("tcp", "127.0.0.1:0")
	must(t, errors.Join(callsErr, probesErr))
	config := Config{Config: expander.Config{AvoidFor: time.Hour}, SyncInterval: time.Hour}
	s := New(config, api.Leases("system"), api.Nodes(), authority, log)
	ended := make(chan error)
	go func() { ended <- s.Run(t.Context(), calls, probes) }()
	client, err := autoscalerfake.Dial(calls.Addr().String(), authority.Host, secret.Data["ca.crt"])
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(client.Close(), <-ended)) })
	lab.Eventually(t, "the history", func() error {
		_, err := s.expander.AvoidedPools()
		return err
	})
	return client
}

func raw(message []byte) *emptypb.Empty {
	var m emptypb.Empty
	m.ProtoReflect().SetUnknown(message)
	return &m
}

func encoded(t testing.TB, m proto.Message) []byte {
	message, err := proto.Marshal(m)
	must(t, err)
	return message
}

// A map is a list of entries with these two fields.
const mapKeyField, mapValueField protowire.Number = 1, 2

func appendField(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}

func option(id string) []byte {
	return appendField(nil, optionsField, appendField(nil, groupIDField, []byte(id)))
}

// decodeRequest does what the service does with a message.
func decodeRequest(message []byte) (expander.Request, error) {
	var in protocol.BestOptionsRequest
	if err := proto.Unmarshal(message, &in); err != nil {
		return expander.Request{}, err
	}
	return convertRequest(&in)
}

func TestEveryVersionOfTheProtocolIsServed(t *testing.T) {
	client := serve(t)
	// The pods alone are over the limit for a message. One group has no template.
	offered := append(autoscalerfake.Options(3, 3000), autoscalerfake.Option{ID: "bare"})
	requests := map[string]proto.Message{}
	for _, version := range autoscalerfake.Versions {
		requests[version.Name] = version.Request(offered...)
	}
	later := protowire.AppendFixed32(protowire.AppendTag(appendField(nil, 9, []byte("new")), 10, protowire.Fixed32Type), 1)
	later = protowire.AppendFixed64(protowire.AppendTag(later, 11, protowire.Fixed64Type), 1)
	requests["a later one, with more fields"] = raw(append(later, encoded(t, autoscalerfake.New.Request(offered...))...))

	for name, request := range requests {
		if got, err := client.BestOptions(t.Context(), request); err != nil || !slices.Equal(got, []string{"group-1", "group-2", "bare"}) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestABadRequestGetsAnErrorAndNeverAnEmptyAnswer(t *testing.T) {
	client := serve(t)
	good := encoded(t, autoscalerfake.New.Request(autoscalerfake.Options(2, 1)...))
	huge := autoscalerfake.Options(2, 0)
	for _, o := range huge {
		o.Node.Annotations = map[string]string{"filler": strings.Repeat("x", maxMessage/2)}
	}
	badNode := appendField(appendField(nil, mapKeyField, []byte("group-0")), mapValueField, []byte{0xff})
	for want, request := range map[string]proto.Message{
		"no options":         raw(nil),
		"not valid protobuf": raw(good[:len(good)-1]),
		"is not valid":       raw(appendField(slices.Clone(good), nodeMapField, []byte{0xff})),
		"over 16 MiB":        autoscalerfake.New.Request(huge...),
		"over 2000 groups":   raw(bytes.Repeat(option("a"), maxGroups+1)),
		`group "group-0"`:    raw(appendField(slices.Clone(good), nodeBytesMapField, badNode)),
	} {
		got, err := client.BestOptions(t.Context(), request)
		if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("got %q and %v, want an error with %q", got, err, want)
		}
	}
	if got, err := client.BestOptions(t.Context(), raw(good)); len(got) != 1 {
		t.Errorf("afterwards: %q, %v", got, err)
	}
}

func TestTheTemplatesOfGroupsThatAreNoOptionsAreRead(t *testing.T) {
	node, err := autoscalerfake.Template("t", "z", "SPOT").Marshal()
	must(t, err)
	entry := appendField(appendField(nil, mapKeyField, []byte("full")), mapValueField, node)
	request, err := decodeRequest(appendField(option("offered"), nodeBytesMapField, entry))
	if err != nil || request.Templates["full"] == nil {
		t.Errorf("got %+v, %v", request, err)
	}
}

func framed(size int, parts ...io.Reader) io.Reader {
	return io.MultiReader(append([]io.Reader{bytes.NewReader(binary.BigEndian.AppendUint32([]byte{0}, uint32(size)))}, parts...)...)
}

func TestPodsAreNeverHeldInMemory(t *testing.T) {
	const groups = 100
	one := encoded(t, autoscalerfake.New.Request(autoscalerfake.Options(1, 1000)...))
	parts := make([]io.Reader, groups)
	for i := range parts {
		parts[i] = bytes.NewReader(one)
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	message, err := dropPods(framed(groups*len(one), parts...))
	runtime.ReadMemStats(&after)
	must(t, err)
	if request, err := decodeRequest(message[prefixSize:]); err != nil || len(request.Groups) != groups {
		t.Errorf("%d groups, and the error %v", len(request.Groups), err)
	}
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > uint64(groups*len(one)/10) {
		t.Errorf("allocated %d bytes for a request of %d", allocated, groups*len(one))
	}
}

// FuzzRequest holds the streaming reader to the plain one: dropping the pods changes no answer.
func FuzzRequest(f *testing.F) {
	seed := autoscalerfake.Option{ID: "a", Node: autoscalerfake.Template("t", "z", "SPOT"), Pods: []*corev1.Pod{{}}}
	f.Add(encoded(f, autoscalerfake.Both.Request(seed)))
	f.Fuzz(func(t *testing.T, message []byte) {
		slim, err := dropPods(framed(len(message), bytes.NewReader(message)))
		if err != nil {
			return
		}
		got, gotErr := decodeRequest(slim[prefixSize:])
		if want, err := decodeRequest(message); err == nil && (gotErr != nil || !slices.Equal(got.Groups, want.Groups)) {
			t.Errorf("got %q and %v, want %q", got.Groups, gotErr, want.Groups)
		}
	})
}
