package doctor

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

func withKured(c *cluster) {
	c.more = append(c.more, runningPod("system", "kured-a", "DaemonSet", "kured", "kured"))
}

func workloadVariants() []variant {
	set := variant{"a StatefulSet with no budget", func(c *cluster) {
		second := runningPod("shop", "db-1", "StatefulSet", "db", "db")
		second.Spec.NodeName = c.other.Name
		c.more = append(c.more, &appsv1.StatefulSet{ObjectMeta: named("shop", "db"), Spec: appsv1.StatefulSetSpec{Replicas: new(int32(2))}},
			runningPod("shop", "db-0", "StatefulSet", "db", "db"), second)
	}, "budget-missing warning StatefulSet shop/db"}
	budgetIn := func(namespace string) func(*cluster) {
		return func(c *cluster) {
			budget := c.budget.DeepCopy()
			budget.Namespace, budget.Name, budget.Spec.Selector = namespace, "db", selecting("app", "db")
			c.more = append(c.more, budget)
		}
	}

	once := variant{"a Job with no retries", func(c *cluster) {
		c.more = append(c.more, &batchv1.Job{ObjectMeta: named("shop", "report"), Spec: batchv1.JobSpec{BackoffLimit: new(int32(0))}},
			runningPod("shop", "report-x", "Job", "report", "report"))
	}, "job-fails warning Job shop/report"}
	job := func(c *cluster) *batchv1.Job { return c.more[0].(*batchv1.Job) }
	retries := once.but("two retries", func(c *cluster) { *job(c).Spec.BackoffLimit = 2 }, "")
	perIndex := retries.but("one for each index", func(c *cluster) { job(c).Spec.BackoffLimitPerIndex = new(int32(1)) }, "")
	policy := func(rules ...batchv1.PodFailurePolicyRule) func(*cluster) {
		return func(c *cluster) { job(c).Spec.PodFailurePolicy = &batchv1.PodFailurePolicy{Rules: rules} }
	}
	return []variant{
		{"kured", withKured, "kured warning DaemonSet system/kured"},
		set,
		set.but("it has one", budgetIn("shop"), ""),
		set.but("another namespace has one", budgetIn("system"), set.want),
		set.but("on Fargate", onCompute("fargate"), ""),
		once,
		once.but("finished", func(c *cluster) { c.more[1].(*corev1.Pod).Status.Phase = corev1.PodSucceeded }, ""),
		once.but("disruptions are ignored", policy(onDisruption("Ignore")), ""),
		once.but("it accepts that", func(c *cluster) { job(c).Annotations[AcceptAnnotation] = "job-fails" }, ""),
		once.but("disruptions are ignored too late", policy(onExit("FailJob", "NotIn", 1), onDisruption("Ignore")), once.want),
		once.but("another exit code comes first", policy(onExit("FailJob", "In", 42), onDisruption("Ignore")), ""),
		once.but("only SIGTERM is ignored", policy(onExit("Ignore", "In", 143)), once.want),
		once.but("both signals are ignored", policy(onExit("Ignore", "In", 137, 143)), ""),
		retries,
		retries.but("one is used", func(c *cluster) { job(c).Status.Failed = 1 }, ""),
		retries.but("both are used", func(c *cluster) { job(c).Status.Failed = 2 }, once.want),
		retries.but("a disruption fails it", policy(onDisruption("FailJob")), once.want),
		perIndex,
		perIndex.but("it is used", func(c *cluster) { c.more[1].(*corev1.Pod).Annotations[batchv1.JobIndexFailureCountAnnotation] = "1" }, once.want),
	}
}

func onDisruption(action batchv1.PodFailurePolicyAction) batchv1.PodFailurePolicyRule {
	return batchv1.PodFailurePolicyRule{Action: action, OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget}}}
}

func onExit(action batchv1.PodFailurePolicyAction, operator batchv1.PodFailurePolicyOnExitCodesOperator, codes ...int32) batchv1.PodFailurePolicyRule {
	return batchv1.PodFailurePolicyRule{Action: action, OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{Operator: operator, Values: codes}}
}

func TestKuredsRemedyFollowsWhatIsSetUp(t *testing.T) {
	for want, change := range map[string]func(*cluster){
		"Give the agents --reboot-sentinel=": func(*cluster) {},
		"have --reboot-sentinel already":     func(c *cluster) { c.agent.Spec.Containers[0].Args = []string{"--reboot-sentinel=/run/x"} },
		"create a file": func(c *cluster) {
			c.more[0].(*corev1.Pod).Spec.Containers[0].Env = []corev1.EnvVar{{Name: "KURED_REBOOT_SENTINEL_COMMAND", Value: "needs-restarting"}}
		},
	} {
		c := healthyCluster()
		withKured(c)
		change(c)
		if found := Examine(t.Context(), c.server(t).clients(t), Options{}).Findings; len(found) != 1 || !strings.Contains(found[0].Remedy, want) {
			t.Errorf("got %+v, want the remedy %q", found, want)
		}
	}
}
