package doctor

import (
	"fmt"
	"slices"
	"time"

	asgtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/lifespan"
)

// variant is a change to the healthy cluster, and the one finding that it gives, if any.
type variant struct {
	name   string
	change func(*cluster)
	want   string
}

func (v variant) cluster() *cluster {
	c := healthyCluster()
	v.change(c)
	return c
}

// but is a near miss: the fault, and something that makes it harmless or another fault.
func (v variant) but(name string, change func(*cluster), want string) variant {
	return variant{v.name + " but " + name, func(c *cluster) { v.change(c); change(c) }, want}
}

func waiting(p *corev1.Pod, reason string) {
	p.Status.Conditions = nil
	p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}}}
}

func onCompute(kind string) func(*cluster) {
	return func(c *cluster) {
		c.node.Labels["eks.amazonaws.com/compute-type"] = kind
		if kind == fargate {
			c.other.Labels = c.node.Labels
		}
	}
}

func joined(ago time.Duration) func(*cluster) {
	return func(c *cluster) { c.node.CreationTimestamp = metav1.NewTime(time.Now().Add(-ago)) }
}

func annotatedDaemon(c *cluster) {
	c.web[0].Annotations["cluster-autoscaler.kubernetes.io/daemonset-pod"] = "true"
}

// stoppedDaemons makes the web pods a DaemonSet's that a drain stops.
func stoppedDaemons(c *cluster) {
	for _, p := range c.web {
		p.OwnerReferences, p.Annotations[departure.StopOnDrainAnnotation] = ownedBy("DaemonSet", "d"), "true"
	}
}

func agentVariants() []variant {
	bare := variant{"a node with no agent", func(c *cluster) { c.agent.Spec.NodeName = "gone" }, "agent-missing serious Node a"}
	handler := variant{"another handler", func(c *cluster) {
		c.more = append(c.more, runningPod("system", "nth-a", "DaemonSet", "nth", "aws-node-termination-handler"))
	}, "other-handler warning DaemonSet system/nth"}
	failing := func(name string) func(*cluster) {
		return func(c *cluster) { c.report.Checks = []departure.Check{{Name: name, Problem: "denied"}} }
	}
	unready := variant{"an unready agent", func(c *cluster) { c.agent.Status.Conditions = nil }, bare.want}
	dryRun := variant{"a dry run by flag", func(c *cluster) { c.agent.Spec.Containers[0].Args = []string{"run", "--dry-run", "--listen=:1"} }, bare.want}
	unreported := variant{"no report", func(c *cluster) { c.unreported = true }, bare.want}
	hookless := variant{"a missing hook", failing(departure.CheckASG), "agent-faults serious Node a"}
	return []variant{
		bare,
		bare.but("it joined a minute ago", joined(time.Minute), "agent-missing warning Node a"),
		bare.but("it joined six minutes ago", joined(6*time.Minute), bare.want),
		bare.but("hybrid", onCompute("hybrid"), ""),
		bare.but("Auto Mode", onCompute("auto"), ""),
		bare.but("EC2", onCompute("ec2"), bare.want),
		bare.but("Fargate", onCompute("fargate"), ""),
		bare.but("Windows", func(c *cluster) { c.node.Labels[corev1.LabelOSStable] = "windows" }, "agent-missing warning Node a"),
		unready,
		unready.but("it joined a minute ago", joined(time.Minute), "agent-missing warning Node a"),
		unready.but("hybrid", onCompute("hybrid"), bare.want),
		unreported,
		unreported.but("it joined a minute ago", joined(time.Minute), "agent-missing warning Node a"),
		{"a terminating agent", func(c *cluster) { c.agent.DeletionTimestamp = new(metav1.Now()) }, bare.want},
		dryRun,
		dryRun.but("it joined a minute ago", joined(time.Minute), bare.want),
		{"a dry run by variable", func(c *cluster) {
			c.agent.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "NODESTEWARD_DRY_RUN", Value: " Yes"}}
		}, bare.want},
		{"a dry run turned off", func(c *cluster) { c.agent.Spec.Containers[0].Args = []string{"--dry-run=false"} }, ""},
		hookless,
		hookless.but("it joined a minute ago", joined(time.Minute), "agent-faults warning Node a"),
		{"a watch that is refused", failing(departure.CheckAPI), "agent-faults serious Node a"},
		{"no cgroup tree", failing(departure.CheckCgroups), "agent-faults warning Node a"},
		{"a report from a later release", func(c *cluster) { c.node.Annotations[departure.ReportAnnotation] = `{"version":99}` }, "agent-faults serious Node a"},
		{"an unreadable lifespan", func(c *cluster) { c.node.Annotations[lifespan.StateAnnotation] = "{" }, "agent-faults warning Node a"},
		handler,
		handler.but("in a dry run", func(c *cluster) {
			c.more[0].(*corev1.Pod).Spec.Containers[0].Env = []corev1.EnvVar{{Name: "DRY_RUN", Value: "true"}}
		}, ""),
	}
}

func mountedAt(paths ...string) func(*cluster) {
	return func(c *cluster) {
		var mounts []corev1.VolumeMount
		for _, path := range paths {
			mounts = append(mounts, corev1.VolumeMount{Name: "data", MountPath: path})
		}
		c.web[0].Spec.Containers[0].VolumeMounts = mounts
	}
}

func leavingVariants() []variant {
	const web, budget = " Deployment shop/web", " PodDisruptionBudget shop/web"
	volume := func(source corev1.VolumeSource) func(*cluster) {
		return func(c *cluster) {
			c.web[0].Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: *source.DeepCopy()}}
			c.web[0].Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
		}
	}
	pinned := func(key string) func(*cluster) {
		return func(c *cluster) {
			volume(corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}})(c)
			c.more = append(c.more, &corev1.PersistentVolume{ObjectMeta: named("", "disk"), Spec: corev1.PersistentVolumeSpec{
				ClaimRef: &corev1.ObjectReference{Namespace: "shop", Name: "data"}, NodeAffinity: &corev1.VolumeNodeAffinity{Required: requiring(key, "a")},
			}})
		}
	}
	closed := variant{"a budget that wants every pod", func(c *cluster) {
		c.budget.Status.DisruptionsAllowed, c.budget.Status.DesiredHealthy = 0, 2
	}, "budget-closed serious" + budget}
	overlap := variant{"a second budget on the namespace", func(c *cluster) {
		second := c.budget.DeepCopy()
		second.Name, second.Spec.Selector = "all", &metav1.LabelSelector{}
		c.more = append(c.more, second)
	}, "budget-overlap serious" + web}
	timed := variant{"do-not-disrupt for 4h", func(c *cluster) {
		c.web[0].Annotations[departure.DoNotDisruptAnnotation], c.web[0].Status.StartTime = "4h", new(metav1.Now())
	}, "do-not-disrupt warning" + web}
	promised := variant{"a promise", func(c *cluster) {
		c.web[0].Labels[lifespan.DefaultRequestLabel], c.web[0].Status.StartTime = "2d", new(metav1.Now())
	}, "promised warning" + web}
	slow := variant{"a grace of 101 s", func(c *cluster) { c.web[0].Spec.TerminationGracePeriodSeconds = new(int64(101)) }, "long-grace warning" + web}
	orphan := variant{"a bare pod", func(c *cluster) { c.web[0].OwnerReferences = nil }, "no-controller serious Pod shop/web-1-0"}
	scratch := variant{"an emptyDir", volume(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}), "local-data warning" + web}
	filled := scratch.but("only an init container writes it", func(c *cluster) {
		c.web[0].Spec.InitContainers = []corev1.Container{{Name: "fetch", VolumeMounts: slices.Clone(c.web[0].Spec.Containers[0].VolumeMounts)}}
		c.web[0].Spec.Containers[0].VolumeMounts[0].ReadOnly = true
	}, "")
	hostPath := variant{"a hostPath", volume(corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/data"}}), scratch.want}
	oneHost := variant{"a volume on one host", pinned(corev1.LabelHostname), "local-volume serious" + web}
	return []variant{
		closed,
		closed.but("no pod matches", func(c *cluster) { c.budget.Spec.Selector = selecting("app", "none") }, ""),
		closed.but("a third is starting", func(c *cluster) { c.budget.Status.ExpectedPods = 3 }, "budget-closed warning"+budget),
		closed.but("its status is stale", func(c *cluster) { c.budget.Generation = 2 }, "budget-closed warning"+budget),
		closed.but("it covers only daemons", func(c *cluster) {
			c.web[0].OwnerReferences, c.web[1].OwnerReferences = ownedBy("DaemonSet", "d"), ownedBy("DaemonSet", "d")
		}, ""),
		{"a budget that cannot be computed", func(c *cluster) {
			c.budget.Generation = 1
			c.budget.Status = policyv1.PodDisruptionBudgetStatus{Conditions: []metav1.Condition{{Type: policyv1.DisruptionAllowedCondition, Reason: policyv1.SyncFailedReason}}}
		}, closed.want},
		overlap,
		overlap.but("with no selector", func(c *cluster) { c.more[0].(*policyv1.PodDisruptionBudget).Spec.Selector = nil }, ""),
		{"do-not-disrupt", func(c *cluster) { c.web[0].Annotations[departure.DoNotDisruptAnnotation] = "true" }, "do-not-disrupt warning" + web},
		{"not safe to evict", func(c *cluster) { c.web[0].Annotations[safeToEvictKey] = "false" }, timed.want},
		timed,
		timed.but("that has run out", func(c *cluster) { c.web[0].Status.StartTime.Time = time.Now().Add(-5 * time.Hour) }, ""),
		promised,
		promised.but("on a spot node", func(c *cluster) { c.report.Instance.LifeCycle = "spot" }, promised.want+"\npromised-on-spot warning"+web),
		promised.but("it has been kept", func(c *cluster) { c.web[0].Status.StartTime.Time = time.Now().Add(-72 * time.Hour) }, ""),
		{"a grace of 90 s with a volume", func(c *cluster) {
			pinned(corev1.LabelTopologyZone)(c)
			c.web[0].Spec.TerminationGracePeriodSeconds = new(int64(90))
		}, "volume-zone warning" + web + "\n" + slow.want},
		slow,
		slow.but("on demand by report", func(c *cluster) { c.report.Instance.LifeCycle = "on-demand" }, ""),
		slow.but("on demand by label", func(c *cluster) { c.node.Labels["eks.amazonaws.com/capacityType"] = "ON_DEMAND" }, ""),
		slow.but("hybrid", onCompute("hybrid"), ""),
		slow.but("on spot by label", func(c *cluster) { c.node.Labels["eks.amazonaws.com/capacityType"] = "SPOT" }, slow.want),
		{"a grace of 100 s", func(c *cluster) { c.web[0].Spec.TerminationGracePeriodSeconds = new(int64(100)) }, ""},
		orphan,
		orphan.but("finished", func(c *cluster) { c.web[0].Status.Phase = corev1.PodSucceeded }, ""),
		orphan.but("controlled by another pod", func(c *cluster) { c.web[0].OwnerReferences = ownedBy("Pod", c.web[1].Name) }, ""),
		orphan.but("on Fargate", onCompute("fargate"), ""),
		closed.but("on Fargate", onCompute("fargate"), ""),
		orphan.but("a mirror", func(c *cluster) { c.web[0].Annotations[corev1.MirrorPodAnnotationKey] = "x" }, ""),
		orphan.but("annotated as a daemon", annotatedDaemon, ""),
		orphan.but("annotated as a daemon that stops", func(c *cluster) {
			annotatedDaemon(c)
			c.web[0].Annotations[departure.StopOnDrainAnnotation] = "true"
		}, ""),
		scratch.but("annotated as a daemon", annotatedDaemon, ""),
		scratch,
		scratch.but("declared scratch", func(c *cluster) { c.web[0].Annotations[safeVolumesKey] = "tmp, data" }, ""),
		scratch.but("in memory", func(c *cluster) { c.web[0].Spec.Volumes[0].EmptyDir.Medium = corev1.StorageMediumMemory }, ""),
		scratch.but("at /tmp", mountedAt("/tmp"), ""),
		scratch.but("under /var/cache", mountedAt("/var/cache/nginx/"), ""),
		scratch.but("at ~/.cache", mountedAt("/home/app/.cache"), ""),
		scratch.but("at /var/run", mountedAt("/var/run"), ""),
		scratch.but("Istio's", mountedAt("/var/lib/istio/data"), ""),
		scratch.but("at /templates", mountedAt("/templates"), scratch.want),
		scratch.but("at /etcd", mountedAt("/etcd"), scratch.want),
		scratch.but("at /tmp and elsewhere", mountedAt("/tmp", "/var/lib/db"), scratch.want),
		scratch.but("named as scratch", func(c *cluster) {
			c.web[0].Spec.Volumes[0].Name, c.web[0].Spec.Containers[0].VolumeMounts[0].Name = "build-cache", "build-cache"
		}, ""),
		filled,
		filled.but("it is a sidecar", func(c *cluster) {
			c.web[0].Spec.InitContainers[0].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		}, scratch.want),
		hostPath.but("at /tmp", mountedAt("/tmp"), hostPath.want),
		hostPath,
		hostPath.but("read-only", func(c *cluster) { c.web[0].Spec.Containers[0].VolumeMounts[0].ReadOnly = true }, ""),
		hostPath.but("on daemons", stoppedDaemons, ""),
		oneHost,
		oneHost.but("on daemons", stoppedDaemons, ""),
		{"a volume in a zone that no other node is in", pinned(corev1.LabelTopologyZone), "volume-zone warning" + web},
		{"one replica", func(c *cluster) { *c.deployment.Spec.Replicas = 1 }, "single-replica warning" + web},
		{"a StatefulSet of one", func(c *cluster) {
			c.more = append(c.more, &appsv1.StatefulSet{ObjectMeta: named("shop", "db")}, runningPod("shop", "db-0", "StatefulSet", "db", "db"))
		}, "single-replica warning StatefulSet shop/db"},
	}
}

func balancerVariants() []variant {
	const want = "ip-target warning Deployment shop/web"
	webPods := func(change func(*corev1.PodSpec)) func(*cluster) {
		return func(c *cluster) { change(&c.web[0].Spec) }
	}
	preStop := func(hook *corev1.LifecycleHandler) func(*cluster) {
		return webPods(func(spec *corev1.PodSpec) { spec.Containers[0].Lifecycle.PreStop = hook })
	}
	abrupt := variant{"an IP target with no preStop", preStop(nil), want}
	ungated := variant{"an IP target with no gate", webPods(func(spec *corev1.PodSpec) { spec.ReadinessGates = nil }), want}
	healthCheck := func(kinds string) func(*cluster) {
		return func(c *cluster) { c.groups[len(c.groups)-1].HealthCheckType = &kinds }
	}
	replacing := variant{"ELB health checks", healthCheck("ELB"), "group-health-check warning AutoScalingGroup own"}
	another := func(tags ...string) func(*cluster) {
		return func(c *cluster) { c.groups = append(c.groups, group("spare", "i-0b", tags...)); healthCheck("ELB")(c) }
	}
	return []variant{
		abrupt,
		abrupt.but("an instance target", func(c *cluster) { c.bindings[0] = binding("web", "instance") }, ""),
		abrupt.but("another Service's", func(c *cluster) { c.bindings[0] = binding("gone", "ip") }, ""),
		abrupt.but("a Service with no selector", func(c *cluster) { c.webService.Spec.Selector = nil }, ""),
		abrupt.but("no controller is installed", func(c *cluster) { c.bindings = nil }, ""),
		abrupt.but("on Fargate", onCompute("fargate"), ""),
		abrupt.but("on the last page", func(c *cluster) {
			c.bindings = append(slices.Repeat([]runtime.Object{binding("gone", "ip")}, 600), c.bindings...)
		}, want),
		{"a sleep of 0 s", preStop(&corev1.LifecycleHandler{Sleep: &corev1.SleepAction{}}), want},
		{"a sleep by command", preStop(&corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sleep", "30"}}}), ""},
		ungated,
		ungated.but("one of another kind", webPods(func(spec *corev1.PodSpec) {
			spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.com/warm"}}
		}), want),
		replacing,
		replacing.but("replacement is suspended", func(c *cluster) {
			c.groups[0].SuspendedProcesses = []asgtypes.SuspendedProcess{{ProcessName: new("ReplaceUnhealthy")}}
		}, ""),
		replacing.but("the group has no tags", func(c *cluster) { c.groups[0].Tags = nil }, replacing.want),
		{"ELB among other health checks", healthCheck("EBS,ELB"), replacing.want},
		{"EBS health checks", healthCheck("EBS"), ""},
		{"ELB health checks in a group with no node yet", another(clusterTagPrefix + "prod"), "group-health-check warning AutoScalingGroup spare"},
		{"ELB health checks in another cluster", another(clusterTagPrefix + "test"), ""},
		{"ELB health checks outside Kubernetes", another(), ""},
	}
}

func returningVariants() []variant {
	const web, hook = " Deployment shop/web", " ValidatingWebhookConfiguration policy"
	pull := variant{"a sibling that cannot pull", func(c *cluster) { waiting(c.web[1], "ImagePullBackOff") }, "image-pull serious" + web}
	zero := variant{"zero replicas", func(c *cluster) { *c.deployment.Spec.Replicas = 0 }, "autoscaled-to-zero serious" + web}
	applied := func(manifest string) func(*cluster) {
		return func(c *cluster) { c.deployment.Annotations[corev1.LastAppliedConfigAnnotation] = manifest }
	}
	reset := variant{"replicas in the manifest", applied(`{"spec":{"replicas":2}}`), "replicas-reset warning" + web}
	many := variant{"40 ReplicaSets", func(c *cluster) {
		for i := range 39 {
			old := c.replicaSet.DeepCopy()
			old.Name = fmt.Sprint("old-", i)
			c.more = append(c.more, old)
		}
	}, "runaway-replicasets warning" + web}
	surge := func(replicas, extra int, reason string) func(*cluster) {
		return func(c *cluster) {
			*c.deployment.Spec.Replicas = int32(replicas)
			c.addWebPods(replicas - 2)
			for _, p := range c.addWebPods(extra) {
				waiting(p, reason)
			}
		}
	}
	down := variant{"a webhook with no ready pod", func(c *cluster) { c.hookPod.Status.Conditions = nil }, "webhook-down serious" + hook}
	self := variant{"a webhook on every namespace", func(c *cluster) { c.hook.NamespaceSelector = &metav1.LabelSelector{} }, "webhook-covers-itself serious" + hook}
	failOpen := func(c *cluster) { c.hook.FailurePolicy = new(admissionv1.Ignore) }
	return []variant{
		{"a ReplicaSet that cannot create", func(c *cluster) {
			c.replicaSet.Status.Conditions = []appsv1.ReplicaSetCondition{{Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue, Reason: "FailedCreate", Message: "quota"}}
		}, "create-fails serious ReplicaSet shop/web-1"},
		{"a stalled rollout", func(c *cluster) {
			c.deployment.Status.Conditions = []appsv1.DeploymentCondition{{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionFalse}}
		}, "rollout-stalled serious" + web},
		pull,
		pull.but("another tag", func(c *cluster) { c.web[1].Spec.Containers[0].Image += ".1" }, ""),
		pull.but("in another namespace", func(c *cluster) { c.web[1].Namespace = "system" }, ""),
		zero,
		zero.but("not autoscaled", func(c *cluster) { c.hpa.Spec.ScaleTargetRef.Name = "other" }, ""),
		zero.but("scaled by KEDA", func(c *cluster) { c.hpa.OwnerReferences = ownedBy("ScaledObject", "web") }, ""),
		reset,
		reset.but("not autoscaled", func(c *cluster) { c.hpa.Spec.ScaleTargetRef.Name = "other" }, ""),
		{"a manifest without replicas", applied(`{"spec":{}}`), ""},
		many,
		many.but("within its history", func(c *cluster) { c.deployment.Spec.RevisionHistoryLimit = new(int32(50)) }, ""),
		{"one collision", func(c *cluster) { c.deployment.Status.CollisionCount = new(int32(1)) }, ""},
		{"many collisions", func(c *cluster) { c.deployment.Status.CollisionCount = new(int32(500)) }, "runaway-replicasets serious" + web},
		{"a full surge crashing", surge(4, 4, "CrashLoopBackOff"), "surge-crashing serious" + web},
		{"a surge of ten crashing", surge(40, 10, "CrashLoopBackOff"), "surge-crashing serious" + web},
		{"a small surge crashing", surge(8, 2, "CrashLoopBackOff"), ""},
		{"a full surge starting", surge(4, 4, "ContainerCreating"), ""},
		down,
		down.but("failing open", failOpen, ""),
		down.but("a Service with no selector", func(c *cluster) { c.service.Spec.Selector = nil }, ""),
		{"a webhook with no Service", func(c *cluster) { c.service.Name = "other" }, down.want},
		self,
		self.but("failing open", failOpen, ""),
		self.but("on other pods", func(c *cluster) { c.hook.ObjectSelector = selecting("app", "web") }, ""),
		self.but("on evictions", func(c *cluster) { c.hook.Rules[0].Resources = []string{"pods/eviction"} }, ""),
		self.but("with conditions", func(c *cluster) { c.hook.MatchConditions = []admissionv1.MatchCondition{{}} }, "webhook-covers-itself warning"+hook),
	}
}

func requiring(key, value string) *corev1.NodeSelector {
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}},
	}}}
}

func scalingVariants() []variant {
	const ca, logs = " ReplicaSet system/ca", " DaemonSet system/logs"
	args := func(args ...string) func(*cluster) {
		return func(c *cluster) { c.autoscaler.Spec.Containers[0].Args = args }
	}
	ownKey := variant{"a key of the team's own", func(c *cluster) { c.lifespan.Policy.TaintKey = "example.com/days" }, "autoscaler-taint warning" + ca}
	label := variant{"the lifespan label", func(c *cluster) { c.node.Labels[lifespan.RemainingLabel] = "3" }, "autoscaler-balancing warning" + ca}
	intolerant := variant{"a DaemonSet with no toleration", func(c *cluster) { c.daemonSet.Spec.Template.Spec.Tolerations = nil }, "daemonset-toleration serious" + logs}
	untagged := variant{"a group with no zone tag", func(c *cluster) {
		c.groups = append(c.groups, group("spare", "", enabledTag, autoscalerTagPrefix+"prod"))
	}, "group-zone-tag warning AutoScalingGroup spare"}
	spread := untagged.but("pods spread", func(c *cluster) {
		c.web[0].Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule}}
	}, "group-zone-tag serious AutoScalingGroup spare")
	tainted := func(key string) func(*cluster) {
		return func(c *cluster) {
			c.more = append(c.more, spareNode("c"))
			c.node.Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}}
		}
	}
	tolerating := func(key string) func(*cluster) {
		return func(c *cluster) {
			c.lifespan.Mode = "report"
			c.web[0].Spec.Tolerations = []corev1.Toleration{{Key: key, Value: "7"}}
		}
	}
	unused := variant{"a toleration with no taint", tolerating(lifespan.DefaultTaintKey), "lifespan-toleration warning Deployment shop/web"}
	ignored := variant{"an ignore taint", args("--ignore-taint=" + lifespan.DefaultTaintKey), "autoscaler-taint serious" + ca}
	reserved := intolerant.but("kept off by another taint", tainted("nvidia.com/gpu"), "")
	return []variant{
		unused,
		unused.but("a node has it", tainted(lifespan.DefaultTaintKey), ""),
		unused.but("the nodes have the label instead", func(c *cluster) { c.lifespan.Mode = lifespan.Label }, ""),
		unused.but("on daemons", stoppedDaemons, ""),
		unused.but("the agents publish no lifespan", func(c *cluster) { c.unpublished = true }, unused.want),
		{"a toleration of another taint", tolerating("example.com/days"), ""},
		ownKey.but("only tolerated", tolerating("example.com/days"), unused.want),
		ignored,
		ignored.but("the agents only report", func(c *cluster) { c.lifespan.Mode = "report" }, ""),
		ignored.but("no agent has published yet", func(c *cluster) { c.unpublished = true }, ignored.want),
		{"a startup taint in a script", args("-c", "exec ca \\\n --startup-taint '"+lifespan.DefaultTaintKey+"'"), "autoscaler-taint serious" + ca},
		{"another startup taint", args("--startup-taint=example.com/booting"), ""},
		ownKey,
		ownKey.but("a status taint", args("--status-taint", "example.com/days"), ""),
		ownKey.but("under a startup prefix", args("--startup-taint-prefix=example.com/"), "autoscaler-taint serious"+ca),
		label,
		label.but("ignored", args("--balancing-ignore-label="+lifespan.RemainingLabel), ""),
		label.but("not balancing", args("--balance-similar-node-groups=false"), ""),
		label.but("on Karpenter's node", func(c *cluster) { c.node.Labels["karpenter.sh/nodepool"] = "x" }, ""),
		intolerant,
		reserved,
		reserved.but("it tolerates that one", func(c *cluster) {
			c.daemonSet.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Key: "nvidia.com/gpu", Operator: corev1.TolerationOpExists}}
		}, intolerant.want),
		intolerant.but("on a cordoned node", tainted(corev1.TaintNodeUnschedulable), intolerant.want),
		intolerant.but("with the taint in place", tainted(lifespan.DefaultTaintKey), intolerant.want),
		intolerant.but("no pod may ask for days", func(c *cluster) { c.lifespan.Policy.MaxRequest = 0 }, ""),
		intolerant.but("under prefer", func(c *cluster) { c.lifespan.Mode = lifespan.Prefer }, ""),
		intolerant.but("holding enforce back", func(c *cluster) {
			c.lifespan.Mode, c.lifespan.HeldBackBy = lifespan.Prefer, []string{"system/logs"}
		}, "daemonset-toleration warning"+logs),
		intolerant.but("for other nodes", func(c *cluster) {
			c.daemonSet.Spec.Template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: requiring("gpu", "yes")}}
		}, ""),
		untagged,
		spread,
		spread.but("with no autoscaler", func(c *cluster) { c.autoscaler.Spec.Containers[0].Image = "example.com/karpenter:1" }, untagged.want),
		untagged.but("never empty", func(c *cluster) { *c.groups[1].MinSize = 1 }, ""),
		untagged.but("in another cluster", func(c *cluster) { c.groups[1] = group("spare", "", enabledTag, autoscalerTagPrefix+"test") }, ""),
		untagged.but("not autoscaled", func(c *cluster) { c.groups[1].Tags = nil }, ""),
	}
}
