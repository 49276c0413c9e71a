//go:build integration

package integration

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
	"github.com/nodesteward/nodesteward/internal/surge"
	"github.com/nodesteward/nodesteward/test/lab"
)

// doctorCase builds something healthy. What it returns spoils that, and says what doctor must then find.
type doctorCase func(doctorSite) (spoil func() []string)

// doctorCases are keyed by the namespace that each one gets.
func doctorCases() map[string]doctorCase {
	return map[string]doctorCase{
		"agents": func(s doctorSite) func() []string {
			return func() []string {
				_, err := s.cluster.AddNode(s.Context(), "bare", func(n *corev1.Node) { n.Spec.Unschedulable = true }, withStartupTaint)
				s.must(err)
				doctorSite{s.doctorRig, s.scene.namespace}.patchDaemonSet("agent",
					`[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--wait-for-daemonset=agents/absent"}]`)
				agent := s.agents["prefer"]
				agent.Options.Flags = append(agent.Options.Flags, "--kubelet-unit=kubelet.service") // and it has no D-Bus
				s.must(agent.Restart(s.Context()))
				// The API server sets a Node's age, so both have only just joined.
				return []string{
					"agent-missing warning Node bare", "agent-faults warning Node prefer",
					"startup-no-agent warning Node bare", "startup-daemonset serious DaemonSet agents/absent",
				}
			}
		},
		"handler": func(s doctorSite) func() []string {
			s.must(s.cluster.RunDaemonSet(s.Context(), s.namespace, lab.DaemonSet("nth", lab.TolerateAll(), doctorRuns("aws-node-termination-handler", "--dry-run"))))
			return func() []string {
				s.patchDaemonSet("nth", `[{"op": "remove", "path": "/spec/template/spec/containers/0/args"}]`)
				return []string{"other-handler warning DaemonSet handler/nth"}
			}
		},
		"others": func(s doctorSite) func() []string {
			return func() []string {
				s.webhook.Kill()
				return []string{"eviction-webhook warning ValidatingWebhookConfiguration " + s.webhook.Name}
			}
		},
		"kured": func(s doctorSite) func() []string {
			return func() []string {
				s.must(s.cluster.RunDaemonSet(s.Context(), s.namespace, lab.DaemonSet("kured", lab.TolerateAll(), doctorRuns("kubereboot/kured"))))
				return []string{"kured warning DaemonSet kured/kured"}
			}
		},
		"stateful": func(s doctorSite) func() []string {
			_, err := s.cluster.Client.AppsV1().StatefulSets(s.namespace).Create(s.Context(), &appsv1.StatefulSet{
				ObjectMeta: metav1.ObjectMeta{Name: "db"},
				Spec:       appsv1.StatefulSetSpec{Replicas: new(int32(2)), Selector: lab.Deployment("db", 0).Spec.Selector, Template: lab.Template("db")},
			}, metav1.CreateOptions{})
			s.must(err)
			s.pods("app=db")
			s.must(s.cluster.ApplyBudget(s.Context(), s.namespace, lab.Budget("db", 1)))
			return func() []string {
				s.must(s.cluster.Client.PolicyV1().PodDisruptionBudgets(s.namespace).Delete(s.Context(), "db", metav1.DeleteOptions{}))
				return []string{"budget-missing warning StatefulSet stateful/db"}
			}
		},
		"jobs": func(s doctorSite) func() []string {
			s.must(doctorCreateJob(s.Context(), s.cluster, s.namespace, "retries", batchv1.JobSpec{}))
			return func() []string {
				s.must(doctorCreateJob(s.Context(), s.cluster, s.namespace, "once", batchv1.JobSpec{BackoffLimit: new(int32(0))}))
				return []string{"job-fails warning Job jobs/once"}
			}
		},
		"closed": func(s doctorSite) func() []string {
			s.deploy(lab.Deployment("web", 3, lab.Annotation(surge.OptOutAnnotation, "false")))
			s.must(s.cluster.ApplyBudget(s.Context(), s.namespace, lab.Budget("web", 2)))
			return func() []string {
				s.patchWeb(`{"spec": {"replicas": 2}}`)
				return []string{"budget-closed serious PodDisruptionBudget closed/web"}
			}
		},
		"placement": func(s doctorSite) func() []string {
			s.deploy(lab.Deployment("web", 1))
			return func() []string {
				// A surge solves both the one replica and its budget, which is then of no use.
				s.must(s.cluster.ApplyBudget(s.Context(), s.namespace, lab.Budget("web", 1)))
				// This node has no agent, which would take a mark off at once.
				alone, err := s.cluster.AddNode(s.Context(), "alone", lab.NodeLabel("pool", "alone"), func(n *corev1.Node) {
					n.Spec.Taints = []corev1.Taint{{Key: "pool", Effect: corev1.TaintEffectNoSchedule}}
				})
				s.must(err)
				s.deploy(lab.Deployment("pool", 2, lab.TolerateAll(), lab.Select("pool", "alone")))
				s.deploy(lab.Deployment("fixed", 2, lab.OnNode(alone)))
				marked := s.pods("app=pool")[0].Name
				_, err = s.cluster.Client.CoreV1().Pods(s.namespace).Patch(s.Context(), marked, types.MergePatchType,
					fmt.Appendf(nil, `{"metadata": {"annotations": {%q: "{}"}}}`, surge.MarkAnnotation), metav1.PatchOptions{})
				s.must(err)
				return []string{
					"agent-missing warning Node alone", "no-room warning Node alone", "same-node warning Deployment placement/pool",
					"pinned warning Deployment placement/fixed", "surge-leftover warning Pod placement/" + marked,
					"budget-needless warning PodDisruptionBudget placement/web",
				}
			}
		},
		"overlap": func(s doctorSite) func() []string {
			s.deploy(lab.Deployment("web", 2))
			s.must(s.cluster.ApplyBudget(s.Context(), s.namespace, lab.Budget("web", 1)))
			return func() []string {
				all := lab.Budget("all", 1)
				all.Spec.Selector = &metav1.LabelSelector{}
				s.must(s.cluster.ApplyBudget(s.Context(), s.namespace, all))
				return []string{"budget-overlap serious Deployment overlap/web"}
			}
		},
		"grace": func(s doctorSite) func() []string {
			s.deploy(lab.Deployment("web", 2))
			return func() []string {
				s.deploy(lab.Deployment("slow", 2, lab.OnNode(s.agents["label"].Node), func(pod *corev1.PodTemplateSpec) {
					pod.Spec.TerminationGracePeriodSeconds = new(int64(600))
				}))
				return []string{"long-grace warning Deployment grace/slow"}
			}
		},
		"pods": func(s doctorSite) func() []string {
			s.deploy(lab.Deployment("web", 2, doctorVolume(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}})))
			return func() []string {
				s.patchWeb(`{"spec": {"replicas": 1, "strategy": {"rollingUpdate": {"maxSurge": 0}}}}`)
				_, err := s.cluster.RunPod(s.Context(), s.namespace, lab.Pod("debug",
					lab.Annotation(departure.DoNotDisruptAnnotation, "true"), doctorVolume(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})))
				s.must(err)
				return []string{
					"single-replica warning Deployment pods/web", "no-controller serious Pod pods/debug",
					"do-not-disrupt warning Pod pods/debug", "local-data warning Pod pods/debug",
				}
			}
		},
		"promise": func(s doctorSite) func() []string {
			s.deploy(lab.Deployment("web", 2))
			return func() []string {
				s.deploy(lab.Deployment("job", 2, lab.OnNode(s.agents["prefer"].Node), lab.Label(lifespan.DefaultRequestLabel, "1")))
				return []string{"promised warning Deployment promise/job", "promised-on-spot warning Deployment promise/job"}
			}
		},
		"volumes": func(s doctorSite) func() []string {
			s.deployOnVolume("zonal", corev1.LabelTopologyZone, "us-east-1a")
			return func() []string {
				s.deployOnVolume("local", corev1.LabelHostname, "prefer")
				s.deployOnVolume("stranded", corev1.LabelTopologyZone, "us-east-1b")
				return []string{"local-volume serious Deployment volumes/local", "volume-zone warning Deployment volumes/stranded"}
			}
		},
		"start": func(s doctorSite) func() []string {
			s.serve(lab.Deployment("web", 1, doctorProbe(5), lab.Annotation("nodesteward.dev/surge", "yes")))
			return func() []string {
				s.serve(lab.Deployment("slow", 1, doctorProbe(300)))
				s.serve(lab.Deployment("blind", 1, lab.Annotation("nodesteward.dev/surge", "maybe")))
				return []string{
					"slow-start warning Deployment start/slow", "no-readiness-probe warning Deployment start/blind",
					"annotation-value warning Deployment start/blind",
				}
			}
		},
		"launch": func(s doctorSite) func() []string {
			return func() []string {
				agent := s.agents["label"]
				agent.Options.AWS = asgGroup(s.scene, agent.Node).URL // which is at its maximum size
				agent.Options.Flags = append(agent.Options.Flags, "--on-expiry=replace")
				s.must(agent.Restart(s.Context()))
				return []string{"launch-first warning Node label"}
			}
		},
		"targets": func(s doctorSite) func() []string {
			// The controller's CRDs are absent until the fault.
			s.deploy(lab.Deployment("web", 2))
			return func() []string {
				s.bindByIP("web")
				const lack = "ip-target warning Deployment targets/web"
				return []string{lack, lack}
			}
		},
		"tolerations": func(s doctorSite) func() []string {
			tolerating := func(key string) lab.PodOption {
				return func(pod *corev1.PodTemplateSpec) { pod.Spec.Tolerations = []corev1.Toleration{{Key: key, Value: "7"}} }
			}
			s.deploy(lab.Deployment("web", 2, tolerating(lifespan.DefaultTaintKey)))
			return func() []string {
				// An agent in label mode publishes its key, and sets no taint.
				const key = "example.com/days"
				agent := s.agents["label"]
				agent.Options.Flags = append(agent.Options.Flags, "--lifespan-taint-key="+key)
				s.must(agent.Restart(s.Context()))
				s.deploy(lab.Deployment("long", 2, tolerating(key)))
				return []string{"lifespan-toleration warning Deployment tolerations/long"}
			}
		},
		"broken": func(s doctorSite) func() []string {
			_, err := s.cluster.Client.AppsV1().ReplicaSets(s.namespace).Create(s.Context(), &appsv1.ReplicaSet{
				ObjectMeta: metav1.ObjectMeta{Name: "web"},
				Spec:       appsv1.ReplicaSetSpec{Replicas: new(int32(2)), Selector: lab.Deployment("web", 0).Spec.Selector, Template: lab.Template("web")},
			}, metav1.CreateOptions{})
			s.must(err)
			return func() []string {
				untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
				untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
				untrusted.StartTLS()
				s.Cleanup(untrusted.Close)
				s.gate("broken", admissionv1.WebhookClientConfig{URL: &untrusted.URL}, "web")
				lab.Eventually(s, "the webhook to take effect", func() error {
					_, err := s.cluster.Client.CoreV1().Pods(s.namespace).Create(s.Context(), lab.Pod("web"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
					return lab.Want(err != nil, "a pod is admitted")
				})
				_, err := s.cluster.Client.AppsV1().ReplicaSets(s.namespace).Patch(s.Context(), "web", types.MergePatchType, []byte(`{"spec": {"replicas": 3}}`), metav1.PatchOptions{})
				s.must(err)
				return []string{"create-fails serious ReplicaSet broken/web"}
			}
		},
		"stalled": func(s doctorSite) func() []string {
			s.deploy(lab.Deployment("web", 2))
			return func() []string {
				s.patchWeb(`{"spec": {"progressDeadlineSeconds": 1, "template": {"spec": {"nodeSelector": {"no": "such-node"}}}}}`)
				return []string{"rollout-stalled serious Deployment stalled/web"}
			}
		},
		"image": func(s doctorSite) func() []string {
			s.deploy(lab.Deployment("web", 2))
			return func() []string {
				s.fail(s.pods("app=web")[0], "ImagePullBackOff")
				return []string{"image-pull serious Deployment image/web"}
			}
		},
		"zero": func(s doctorSite) func() []string {
			s.deploy(lab.Deployment("web", 2))
			s.autoscale()
			return func() []string {
				s.patchWeb(`{"spec": {"replicas": 0}}`)
				return []string{"autoscaled-to-zero serious Deployment zero/web"}
			}
		},
		"reset": func(s doctorSite) func() []string {
			s.deploy(lab.Deployment("web", 2))
			s.autoscale()
			s.applyWeb(`"minReadySeconds": 0`)
			return func() []string {
				s.applyWeb(`"replicas": 2`)
				return []string{"replicas-reset warning Deployment reset/web"}
			}
		},
		"runaway": func(s doctorSite) func() []string {
			s.deploy(lab.Deployment("web", 2))
			return func() []string {
				s.patchWeb(`{"spec": {"paused": true}}`) // or the count alone would start a rollout
				s.patchWeb(`{"status": {"collisionCount": 40}}`, "status")
				return []string{"runaway-replicasets serious Deployment runaway/web"}
			}
		},
		"surge": func(s doctorSite) func() []string {
			s.deploy(lab.Deployment("web", 2))
			return func() []string {
				// Simulated pods start ready, so minReadySeconds holds the rollout open until they crash.
				s.patchWeb(`{"spec": {"minReadySeconds": 500, "strategy": {"rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}},
					"template": {"metadata": {"labels": {"version": "2"}}}}}`)
				for _, pod := range s.pods("version=2") {
					s.fail(pod, "CrashLoopBackOff")
				}
				return []string{"surge-crashing serious Deployment surge/web"}
			}
		},
		"down": func(s doctorSite) func() []string {
			s.deploy(lab.Deployment("web", 2))
			s.gate("down", s.deployWebhook(), "web")
			return func() []string {
				for _, pod := range s.pods("app=hook") {
					s.fail(pod, "CrashLoopBackOff")
				}
				return []string{"webhook-down serious ValidatingWebhookConfiguration down"}
			}
		},
		"self": func(s doctorSite) func() []string {
			service := s.deployWebhook()
			s.gate("others", service, "web")
			return func() []string {
				s.gate("self", service, "hook")
				return []string{"webhook-covers-itself serious ValidatingWebhookConfiguration self"}
			}
		},
		"scaling": func(s doctorSite) func() []string {
			const balance = "--balance-similar-node-groups"
			s.deploy(lab.Deployment("web", 2, doctorRuns("cluster-autoscaler", balance, "--balancing-ignore-label="+lifespan.RemainingLabel)))
			return func() []string {
				s.patchWeb(fmt.Sprintf(`{"spec": {"template": {"spec": {"containers": [{"name": "app", "args": [%q, "--ignore-taint", %q, "--expander=grpc", %q]}]}}}}`,
					balance, lifespan.DefaultTaintKey, "--grpc-expander-url=nodesteward-expander.nodesteward.svc:443"))
				s.faultyGroup.Store(true)
				return []string{
					"autoscaler-taint serious Deployment scaling/web", "autoscaler-balancing warning Deployment scaling/web",
					"autoscaler-expander warning Deployment scaling/web",
					"group-zone-tag warning AutoScalingGroup spare", "group-health-check warning AutoScalingGroup spare",
				}
			}
		},
		"daemons": func(s doctorSite) func() []string {
			s.must(s.cluster.RunDaemonSet(s.Context(), s.namespace, lab.DaemonSet("logs", lab.TolerateAll())))
			return func() []string {
				lab.Eventually(s, "the agent to enforce", func() error {
					node, err := s.agents["enforce"].Node.Get(s.Context())
					return lab.Want(err == nil && lab.HasTaint(node, lifespan.DefaultTaintKey), "it has no taint (%v)", err)
				})
				s.patchDaemonSet("logs", `[{"op": "remove", "path": "/spec/template/spec/tolerations"}]`)
				return []string{"daemonset-toleration serious DaemonSet daemons/logs"}
			}
		},
	}
}
