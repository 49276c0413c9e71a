package lab

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LocalVolume builds a volume on the node's own disk.
func LocalVolume(node *Node) *corev1.PersistentVolume {
	return volumeAt(corev1.LabelHostname, node.Name, corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/mnt/data"}})
}

// ZonalVolume builds a cloud disk that any node with this zone label can attach.
func ZonalVolume(zone string) *corev1.PersistentVolume {
	disk := &corev1.CSIPersistentVolumeSource{Driver: "disk.example.com", VolumeHandle: "vol-" + RandomSuffix()}
	return volumeAt(corev1.LabelTopologyZone, zone, corev1.PersistentVolumeSource{CSI: disk})
}

func volumeAt(label, value string, source corev1.PersistentVolumeSource) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "pv-" + RandomSuffix() + RandomSuffix()},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			PersistentVolumeSource: source,
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: label, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}},
			}}}},
		},
	}
}

// Mount mounts a claim for writing.
func Mount(claim string) PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{
			Name: claim, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}},
		})
		container := &pod.Spec.Containers[0]
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: claim, MountPath: "/" + claim})
	}
}

func claimFor(name string, volume *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: volume.Spec.AccessModes, Resources: corev1.VolumeResourceRequirements{Requests: volume.Spec.Capacity},
		},
	}
}

// BindVolume creates the volume and a claim on it, and waits until they are bound.
func (c *Cluster) BindVolume(ctx context.Context, namespace, claimName string, volume *corev1.PersistentVolume) error {
	volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: namespace, Name: claimName}
	if _, err := c.Client.CoreV1().PersistentVolumes().Create(ctx, volume, metav1.CreateOptions{}); err != nil {
		return err
	}
	claims, claim := c.Client.CoreV1().PersistentVolumeClaims(namespace), claimFor(claimName, volume)
	claim.Spec.VolumeName = volume.Name
	if _, err := claims.Create(ctx, claim, metav1.CreateOptions{}); err != nil {
		return err
	}
	return Wait(ctx, Patience, "claim "+claimName+" to be bound", func() error {
		current, err := claims.Get(ctx, claimName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return Want(current.Status.Phase == corev1.ClaimBound, "it is %s", current.Status.Phase)
	})
}
