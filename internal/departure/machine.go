package departure

import "cmp"

// forgetEarlierMachine ends the departure of a machine that has been replaced under the same Node name.
// The sources raise again whatever applies to the new machine.
func (d *decision) forgetEarlierMachine() {
	r := d.record
	earlier := r.InstanceID
	r.InstanceID = cmp.Or(d.InstanceID, earlier)
	if earlier == "" || earlier == r.InstanceID {
		return
	}
	for _, n := range r.Notices {
		if n.Source == Requested {
			d.past.spend(n) // its annotation is still on the Node
		}
	}
	r.Notices = nil
	d.advance(Plan{})
}
