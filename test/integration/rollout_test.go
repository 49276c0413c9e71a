//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/test/lab"
)

const rolloutDefinition = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rollouts.argoproj.io}
spec:
  group: argoproj.io
  scope: Namespaced
  names: {plural: rollouts, kind: Rollout}
  versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

// No controller of Argo's runs here: that takes make test-argo.
func TestARolloutsPodSurgesUnlessItsStrategyForbids(t *testing.T) {
	s := newScene(t)
	node, _ := s.node("a"), s.node("b")
	must(t, s.Apply(s.ctx, strings.NewReader(rolloutDefinition), "CustomResourceDefinition"))
	for app, strategy := range map[string]string{"canary": `{"canary":{}}`, "blue": `{"blueGreen":{}}`, "strict": `{"canary":{"maxSurge":0}}`} {
		var rollout metav1.PartialObjectMetadata
		s.eventually("the kind to be served", func() error {
			body, err := s.Client.CoreV1().RESTClient().Post().AbsPath("/apis", kube.RolloutVersion, "namespaces", s.namespace, "rollouts").
				SetHeader("Accept", runtime.ContentTypeJSON).SetHeader("Content-Type", runtime.ContentTypeJSON).
				Body(fmt.Appendf(nil, `{"apiVersion":%q,"kind":"Rollout","metadata":{"name":%q},"spec":{"strategy":%s}}`, kube.RolloutVersion, app, strategy)).DoRaw(s.ctx)
			if err != nil {
				return err
			}
			return json.Unmarshal(body, &rollout)
		})
		set := lab.ReplicaSet(app, 1, s.pinned(lab.PreferNode(node), lab.ReadyAfter(2*slowStart))...)
		set.OwnerReferences = []metav1.OwnerReference{{APIVersion: kube.RolloutVersion, Kind: "Rollout", Name: app, UID: rollout.UID, Controller: new(true)}}
		must(t, s.RunReplicaSet(s.ctx, s.namespace, set))
	}
	s.protect(node)
	s.waitDrained(s.kubectlDrain(node))
	for app, fewest := range map[string]int{"canary": 1, "blue": 1, "strict": 0} {
		if s.waitSettled(app, 1); s.fewestServing(app) != fewest {
			t.Errorf("%s was down to %d pods", app, s.fewestServing(app))
		}
	}
}
