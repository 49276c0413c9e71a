package departure

import (
	"os"
	"strings"
	"testing"
)

// The files under testdata/v1 set every field of format version 1. They are never edited.
func TestStoredDocumentsOpenWhole(t *testing.T) {
	opensWhole[Record](t, "testdata/v1/record.json")
	opensWhole[Record](t, "testdata/v1/record-surge.json")
	opensWhole[Request](t, "testdata/v1/request-surge.json")
	opensWhole[Past](t, "testdata/v1/history.json")
	opensWhole[Request](t, "testdata/v1/request.json")
	opensWhole[Report](t, "testdata/v1/report.json")
	opensWhole[Record](t, "testdata/v1/record-roll.json")
	opensWhole[Request](t, "testdata/v1/request-roll.json")
	opensWhole[Past](t, "testdata/v1/history-roll.json")
	opensWhole[Report](t, "testdata/v1/report-roll.json")
	opensWhole[Report](t, "testdata/v1/report-group.json")
	opensWhole[Record](t, "testdata/v1/record-recovery.json")
	opensWhole[Record](t, "testdata/v1/record-carried.json")
	opensWhole[Request](t, "testdata/v1/request-force.json")
	opensWhole[Report](t, "testdata/v1/report-namespace.json")
	opensWhole[Report](t, "testdata/v1/report-other-drain.json")
	opensWhole[Record](t, "testdata/v1/record-launch.json")
	opensWhole[Past](t, "testdata/v1/history-unhealthy.json")
	opensWhole[Report](t, "testdata/v1/report-launch.json")
	opensWhole[Request](t, "testdata/v1/request-by.json")
	opensWhole[Report](t, "testdata/v1/report-limits.json")
	opensWhole[Record](t, "testdata/v1/record-group.json")
}

func opensWhole[D document](t *testing.T, path string) {
	t.Helper()
	stored, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	doc, err := Decode[D](map[string]string{"key": string(stored)}, "key")
	if err != nil {
		t.Fatal(err)
	}
	if again, err := Encode(doc); again != strings.TrimSpace(string(stored)) {
		t.Errorf("%s is written back as %s (%v)", path, again, err)
	}
}

func TestUnreadableRequestNamesTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		`drain`:                                    "invalid character",
		`{"id":"a","action":"drain"}`:              "no format version",
		`{"version":2,"action":{"new":"shape"}}`:   "version is 2",
		`{"version":1,"id":"a","action":"burn"}`:   `unknown action "burn"`,
		`{"version":1,"id":"a","action":"mark"}`:   "not drain, reboot, replace or retire",
		`{"version":1,"action":"drain"}`:           "id must have",
		`{"version":1,"id":"a","action":"retire"}`: "needs within",
	} {
		_, err := ReadRequest(map[string]string{RequestAnnotation: text})
		if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), RequestAnnotation) {
			t.Errorf("%s: got %v, want %q", text, err, cause)
		}
	}
}

// FuzzStoredState checks that no record, however it came to be, keeps a spot notice from its drain.
func FuzzStoredState(f *testing.F) {
	stored, err := os.ReadFile("testdata/v1/record.json")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(stored))
	f.Add(`{"version":1,"action":"drain","progress":{"outcome":"gave-up"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = ReadRequest(map[string]string{RequestAnnotation: text})
		s := newScene(t)
		s.Record, _ = Decode[Record](map[string]string{"key": text}, "key")
		n := spot(Terminates, 2*minute)
		n.ID, n.Seen = "unheard of", t0
		s.Readings[Spot] = Only(n)
		next, _ := s.Decide(s.State, s.Facts)
		if r := next.Record; !r.IsLeaving() || r.Deadline.IsZero() || r.Deadline.After(n.At) {
			t.Errorf("the plan is %+v", r)
		}
	})
}

func TestFieldsOfANewerReleaseAreKept(t *testing.T) {
	annotations := map[string]string{RecordAnnotation: `{"version":1,"action":"drain","limited":"a reason","new":1,
		"notices":[{"source":"spot","id":"a","new":2},{"source":"asg","id":"b","new":0}],"progress":{"step":"evict","new":3},"owes":{"slot":true,"new":[4]}}`}
	record, err := Decode[Record](annotations, RecordAnnotation)
	if err != nil {
		t.Fatal(err)
	}
	record.Limited, record.Notices, record.Progress.Step, record.ToUndo.Slot = "", record.Notices[:1], StepLinger, false
	const want = `{"action":"drain","new":1,"notices":[{"source":"spot","id":"a","new":2}],"owes":{"new":[4]},` +
		`"progress":{"new":3,"step":"linger"},"started":"0001-01-01T00:00:00Z","version":1}`
	for range 2 {
		if err := Store(&annotations, RecordAnnotation, record); err != nil || annotations[RecordAnnotation] != want {
			t.Errorf("stored %s (%v)", annotations[RecordAnnotation], err)
		}
	}
}
