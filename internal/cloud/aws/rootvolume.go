package aws

import (
	"github.com/nodesteward/nodesteward/internal/cloud"
	"github.com/nodesteward/nodesteward/internal/cloud/aws/asg"
	"github.com/nodesteward/nodesteward/internal/departure"
)

// rootVolume gives the notice of a root volume's replacement, which only the Auto Scaling API shows.
type rootVolume struct {
	group *asg.Group
	node  cloud.Node
}

// amend takes a reading of the metadata that has no notice. An API that does not answer
// keeps a replacement in force, but must not keep a node out that the metadata has called back.
func (r *rootVolume) amend(reading departure.Reading) departure.Reading {
	replacing, known := r.group.RootVolume()
	if replacing {
		return departure.Only(departure.Notice{Source: departure.ASG, ID: asg.ReplacingRootVolume, Kind: asg.ReplacingRootVolume})
	}
	n := r.node.Node()
	if n == nil {
		return departure.Reading{Partial: true}
	}
	record, _ := departure.Decode[departure.Record](n.Annotations, departure.RecordAnnotation)
	if record.Holds(departure.ASG, asg.ReplacingRootVolume) {
		return departure.Reading{Partial: !known}
	}
	return reading
}
