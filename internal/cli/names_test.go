package cli

import (
	"fmt"
	"strings"
	"testing"
)

func TestNamesOfWorkloads(t *testing.T) {
	for text, want := range map[string]bool{
		"web": true, " Shop/WEB ": true, "rollout/web": true, "ro/web": true, "rollouts.argoproj.io/web": true, "shop/rollout/web": true,
		"deploy/web": false, "batch/web": false, "we": false, "shop/": false, "a/b/c/web": false,
	} {
		if name, err := ParseName(text); (err == nil && name.Is("shop", "Rollout", "web")) != want {
			t.Errorf("%q gives %v, %v", text, name, err)
		}
	}
}

func TestNamesOfNodes(t *testing.T) {
	nodes := map[string]string{"ip-1.ec2.internal": "i-0a", "ip-10.ec2.internal": "", "ip-2": "", "ip-2.example.com": "", "b.x": "", "b.y": ""}
	for text, want := range map[string]string{
		"node/ip-1.ec2.internal": "ip-1.ec2.internal <nil>", " Nodes/IP-1 ": "ip-1.ec2.internal <nil>", "no/I-0A": "ip-1.ec2.internal <nil>",
		"ip-2": "ip-2 <nil>", "b": "give the whole name", "ip": "found no node", "pod/ip-1": "not a node's name", " ": "is empty",
	} {
		name, err := ParseNode(text)
		if err == nil {
			var fitting []string
			for node, instance := range nodes {
				if NodeIs(name, node, instance) {
					fitting = append(fitting, node)
				}
			}
			name, err = OneNode(name, fitting)
		}
		if got := fmt.Sprint(name, " ", err); !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}
