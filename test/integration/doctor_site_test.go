//go:build integration

package integration

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodesteward/nodesteward/test/lab"
)

// doctorSite is the namespace of one case.
type doctorSite struct {
	*doctorRig
	namespace string
}

func doctorRuns(image string, args ...string) lab.PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Image, pod.Spec.Containers[0].Args = "example.invalid/"+image+":v1", args
	}
}

func doctorVolume(source corev1.VolumeSource) lab.PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: source}}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	}
}

func (s doctorSite) deploy(deployment *appsv1.Deployment) {
	s.Helper()
	s.must(s.cluster.RunDeployment(s.Context(), s.namespace, deployment))
}

func (s doctorSite) patchWeb(patch string, subresource ...string) {
	s.Helper()
	_, err := s.cluster.Client.AppsV1().Deployments(s.namespace).Patch(s.Context(), "web", types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	s.must(err)
}

func (s doctorSite) applyWeb(spec string) {
	s.Helper()
	manifest := `{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {` + spec + `}}`
	_, err := s.cluster.Client.AppsV1().Deployments(s.namespace).Patch(s.Context(), "web", types.ApplyPatchType, []byte(manifest), metav1.PatchOptions{FieldManager: "gitops"})
	s.must(err)
}

func (s doctorSite) patchDaemonSet(name, patch string) {
	s.Helper()
	_, err := s.cluster.Client.AppsV1().DaemonSets(s.namespace).Patch(s.Context(), name, types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	s.must(err)
}

// pods waits until two pods match and run.
func (s doctorSite) pods(selector string) (pods []corev1.Pod) {
	s.Helper()
	lab.Eventually(s, "two pods with "+selector, func() error {
		list, err := s.cluster.Client.CoreV1().Pods(s.namespace).List(s.Context(), metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return err
		}
		pods = slices.DeleteFunc(list.Items, func(p corev1.Pod) bool { return p.Status.Phase != corev1.PodRunning })
		return lab.Want(len(pods) == 2, "%d run", len(pods))
	})
	return pods
}

// fail writes the status that a kubelet gives a container that cannot start.
func (s doctorSite) fail(pod corev1.Pod, reason string) {
	s.Helper()
	patch := `{"status": {"conditions": [{"type": "Ready", "status": "False"}],
		"containerStatuses": [{"name": "app", "state": {"waiting": {"reason": "` + reason + `"}}}]}}`
	_, err := s.cluster.Client.CoreV1().Pods(s.namespace).Patch(s.Context(), pod.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
	s.must(err)
}

func (s doctorSite) autoscale() {
	s.Helper()
	_, err := s.cluster.Client.AutoscalingV2().HorizontalPodAutoscalers(s.namespace).Create(s.Context(), &autoscalingv2.HorizontalPodAutoscaler{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
			ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "web"},
			MinReplicas:    new(int32(2)), MaxReplicas: 5,
		},
	}, metav1.CreateOptions{})
	s.must(err)
}

// deployOnVolume runs pods that use a PersistentVolume with this node affinity.
func (s doctorSite) deployOnVolume(name, key, value string) {
	s.Helper()
	_, err := s.cluster.Client.CoreV1().PersistentVolumes().Create(s.Context(), &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/data"}},
			ClaimRef:               &corev1.ObjectReference{Namespace: s.namespace, Name: name},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}},
			}}}},
		},
	}, metav1.CreateOptions{})
	s.must(err)
	claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
	s.deploy(lab.Deployment(name, 2, lab.OnNode(s.agents["prefer"].Node), doctorVolume(claim)))
}

// bindByIP installs the AWS Load Balancer Controller's CRD, without its schema, and makes an app's pods IP targets.
func (s doctorSite) bindByIP(app string) {
	s.Helper()
	manifest := fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: targetgroupbindings.elbv2.k8s.aws}
spec:
  group: elbv2.k8s.aws
  scope: Namespaced
  names: {kind: TargetGroupBinding, plural: targetgroupbindings}
  versions:
    - {name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: v1
kind: Service
metadata: {namespace: %[1]s, name: %[2]s}
spec: {clusterIP: None, selector: {%[3]s: %[2]s}}
---
apiVersion: elbv2.k8s.aws/v1beta1
kind: TargetGroupBinding
metadata: {namespace: %[1]s, name: %[2]s}
spec: {targetType: ip, serviceRef: {name: %[2]s, port: 80}}
`, s.namespace, app, lab.AppLabel)
	lab.Eventually(s, "the CRD to be served", func() error {
		return s.cluster.Apply(s.Context(), strings.NewReader(manifest), "CustomResourceDefinition", "Service", "TargetGroupBinding")
	})
}

// deployWebhook runs the simulated pods "hook" behind a Service. It is headless, so the API server has nothing to dial.
func (s doctorSite) deployWebhook() admissionv1.WebhookClientConfig {
	s.Helper()
	s.serve(lab.Deployment("hook", 2, doctorProbe(0)))
	return admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: s.namespace, Name: "hook"}}
}

// serve runs a Deployment behind a headless Service.
func (s doctorSite) serve(deployment *appsv1.Deployment) {
	s.Helper()
	s.deploy(deployment)
	_, err := s.cluster.Client.CoreV1().Services(s.namespace).Create(s.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: deployment.Name},
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: map[string]string{lab.AppLabel: deployment.Name}},
	}, metav1.CreateOptions{})
	s.must(err)
}

func doctorProbe(delaySeconds int32) lab.PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{
			InitialDelaySeconds: delaySeconds, ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"true"}}},
		}
	}
}

// gate puts a fail-closed webhook before the creation of one app's pods in this namespace.
func (s doctorSite) gate(name string, client admissionv1.WebhookClientConfig, app string) {
	s.Helper()
	_, err := s.cluster.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(s.Context(), &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "policy.example.com", ClientConfig: client,
			AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: s.namespace}},
			ObjectSelector:    &metav1.LabelSelector{MatchLabels: map[string]string{lab.AppLabel: app}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
		}},
	}, metav1.CreateOptions{})
	s.must(err)
}
