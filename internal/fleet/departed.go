package fleet

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/kube"
	"github.com/nodesteward/nodesteward/internal/node"
	"github.com/nodesteward/nodesteward/internal/retry"
)

const keepFor = 24 * time.Hour

// Departed keeps the record of a deleted Node in a Lease for a day, because the last metrics scrape may have
// missed the outcome. The status command reads it, and so does the next agent if the machine keeps running.
type Departed struct {
	Leases kube.Leases
	Node   *node.Client
}

func (d Departed) name() string {
	name := departure.DepartedLeasePrefix + d.Node.Name()
	if len(name) > validation.DNS1123SubdomainMaxLength {
		name = fmt.Sprintf("%s%x", departure.DepartedLeasePrefix, sha256.Sum256([]byte(d.Node.Name())))
	}
	return name
}

// Save stores the record. When it creates the Lease, it also deletes every node's expired one.
func (d Departed) Save(ctx context.Context, record *departure.Record) error {
	text, err := departure.Encode(record)
	if err != nil {
		return err
	}
	n, err := d.Node.LastSeen(ctx)
	if err != nil {
		return err
	}
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name:   d.name(),
		Labels: map[string]string{departure.KeepUntilLabel: keepUntil(time.Now())},
		Annotations: map[string]string{
			departure.RecordAnnotation: text, departure.ReportAnnotation: n.Annotations[departure.ReportAnnotation],
			departure.NodeAnnotation: n.Name, departure.ProviderIDAnnotation: n.Spec.ProviderID,
		},
	}}
	old, err := d.Leases.Get(ctx, lease.Name, metav1.GetOptions{})
	switch {
	case err == nil:
		lease.ResourceVersion = old.ResourceVersion
		// Labels of equal length compare as numbers do. A slow clock must not shorten the record's life.
		lease.Labels[departure.KeepUntilLabel] = max(lease.Labels[departure.KeepUntilLabel], old.Labels[departure.KeepUntilLabel])
		_, err = d.Leases.Update(ctx, lease, metav1.UpdateOptions{})
	case apierrors.IsNotFound(err):
		err = d.create(ctx, lease)
	}
	if err != nil {
		return fmt.Errorf("store Lease %s: %w", lease.Name, err)
	}
	return nil
}

func keepUntil(now time.Time) string { return strconv.FormatInt(now.Add(keepFor).Unix(), 10) }

// create goes by the API server's clock, so that an agent whose own is wrong loses neither its record nor the others'.
func (d Departed) create(ctx context.Context, lease *coordinationv1.Lease) error {
	created, err := d.Leases.Create(ctx, lease, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	now := created.CreationTimestamp.Time
	if time.Since(now).Abs() > time.Hour {
		created.Labels[departure.KeepUntilLabel] = keepUntil(now)
		if _, err := d.Leases.Update(ctx, created, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	// Version 0 is served from the API server's cache, so a wave of departures does not read every Lease from etcd.
	expired := metav1.ListOptions{LabelSelector: fmt.Sprintf("%s<%d", departure.KeepUntilLabel, max(now.Unix(), 0)), ResourceVersion: "0"}
	return d.Leases.DeleteCollection(ctx, metav1.DeleteOptions{}, expired)
}

// Load returns the record that this machine left, or nil.
func (d Departed) Load(ctx context.Context) (*departure.Record, error) {
	n, err := d.Node.LastSeen(ctx)
	if err != nil {
		return nil, err
	}
	lease, err := d.Leases.Get(ctx, d.name(), metav1.GetOptions{})
	if err == nil && n.Spec.ProviderID == "" && lease.Annotations[departure.ProviderIDAnnotation] != "" {
		err = errors.New("the cloud controller has yet to say which machine this Node is")
	}
	if apierrors.IsNotFound(err) || err == nil && lease.Annotations[departure.ProviderIDAnnotation] != n.Spec.ProviderID {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read Lease %s: %w", d.name(), err)
	}
	record, err := departure.Decode[departure.Record](lease.Annotations, departure.RecordAnnotation)
	if err != nil {
		return nil, retry.Permanent(fmt.Errorf("read Lease %s: %w", d.name(), err))
	}
	return record, nil
}
