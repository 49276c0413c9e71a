//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/test/lab"
)

func withImage(image string) lab.PodOption {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.Containers[0].Image = "r.example/" + image }
}

// frontOf passes requests on to a cluster as its administrator, once before has returned.
func frontOf(s *scene, before func(*http.Request)) string {
	target, err := url.Parse(s.Config.Host)
	must(s.t, err)
	next := httputil.NewSingleHostReverseProxy(target)
	next.Transport, err = rest.TransportFor(s.Config)
	must(s.t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		before(r)
		next.ServeHTTP(w, r)
	}))
	s.t.Cleanup(server.Close)
	return server.URL
}

const scheduledDefinition = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: reports.images.example}
spec:
  group: images.example
  scope: Cluster
  names: {plural: reports, kind: Report}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

const scheduledObject = `apiVersion: images.example/v1
kind: Report
metadata: {name: yearly}
spec:
  steps: [{container: {image: "r.example/step:1"}}, {container: {image: "{{inputs.image}}"}}]
  volumes: [{image: {pullPolicy: Always, reference: "r.example/model:3"}}]
`

func TestImagesOfTwoClustersAreWholeOrNotPrinted(t *testing.T) {
	second := newPrivateScene(t, lab.Options{})
	must(t, sharedOnce())
	s := sceneOn(t, shared)
	var failMidway atomic.Bool
	config := clientcmdapi.NewConfig()
	for name, server := range map[string]string{
		"first": frontOf(s, func(*http.Request) {}),
		"second": frontOf(second, func(r *http.Request) {
			if r.URL.Query().Get("continue") != "" && failMidway.Load() {
				second.StopAPIServer()
			}
		}),
	} {
		config.Clusters[name], config.Contexts[name] = &clientcmdapi.Cluster{Server: server}, &clientcmdapi.Context{Cluster: name}
	}
	kubeconfig := filepath.Join(t.TempDir(), "config")
	must(t, clientcmd.WriteToFile(*config, kubeconfig))
	refused := func(why string, args ...string) {
		t.Helper()
		if result := s.expect(1, append([]string{"images", "--kubeconfig", kubeconfig}, args...), why); result.Stdout != "" {
			t.Errorf("it printed a list: %s", result)
		}
	}

	node := s.node("a")
	s.deployment("web", 1, withImage("web:1"))
	s.statefulSet("db", 1, nil, withImage("db:1"))
	apps, rollOut := s.Client.AppsV1(), []byte(`[{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"r.example/next:2"}]`)
	_, err := apps.Deployments(s.namespace).Patch(s.ctx, "web", types.JSONPatchType, rollOut, metav1.PatchOptions{})
	must(t, err)
	_, err = apps.StatefulSets(s.namespace).Patch(s.ctx, "db", types.JSONPatchType, rollOut, metav1.PatchOptions{})
	must(t, err)
	s.waitExited(node, "web")
	s.waitExited(node, "db")
	pod := s.pod("moved", withImage("moved:latest"))
	_, err = s.Client.CoreV1().Pods(s.namespace).Patch(s.ctx, pod.Name, types.JSONPatchType,
		[]byte(`[{"op":"add","path":"/status/containerStatuses/0/imageID","value":"r.example/moved@sha256:aa"}]`), metav1.PatchOptions{}, "status")
	must(t, err)
	refused("context second: the cluster shows no image", "--all-contexts")
	refused(`"third" does not exist`, "--context", "first", "--context", "third")

	// Two pages of CronJobs, which the lab runs no controller for.
	for i := range kube.LargePage + 1 {
		_, err := second.Client.BatchV1().CronJobs(second.namespace).Create(s.ctx, &batchv1.CronJob{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("report-%04d", i)},
			Spec:       batchv1.CronJobSpec{Schedule: "@yearly", JobTemplate: batchv1.JobTemplateSpec{Spec: lab.Job("a", withImage(fmt.Sprint("report:", i))).Spec}},
		}, metav1.CreateOptions{})
		must(t, err)
	}
	must(t, second.Apply(s.ctx, strings.NewReader(scheduledDefinition), "CustomResourceDefinition"))
	must(t, lab.Wait(s.ctx, lab.Patience, "the kind to be served", func() error {
		return second.Apply(s.ctx, strings.NewReader(scheduledObject), "Report")
	}))
	var got []string
	result := s.expect(0, []string{"images", "--kubeconfig", kubeconfig, "--context", "first", "--context", "second", "-o", "json"})
	must(t, json.Unmarshal([]byte(result.Stdout), &got))
	for _, want := range []string{"web:1", "db:1", "next:2", "moved:latest", "moved@sha256:aa", "report:0", fmt.Sprint("report:", kube.LargePage), "step:1", "model:3"} {
		if !slices.Contains(got, "r.example/"+want) {
			t.Errorf("%s is missing", want)
		}
	}

	if strings.Contains(result.Stdout, "inputs") {
		t.Errorf("it lists a placeholder: %s", result)
	}

	failMidway.Store(true)
	refused("context second: list CronJobs", "--all-contexts", "-o", "json")
}
