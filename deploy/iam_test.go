package deploy_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func readAll(t *testing.T, pattern string, use func(path string, content []byte)) {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		t.Fatalf("nothing matches %s (%v)", pattern, err)
	}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		use(path, content)
	}
}

func TestIAMPoliciesGrantExactlyTheCallsInTheCode(t *testing.T) {
	// LaunchInstances makes these two calls in its caller's name.
	called := map[string]bool{"ec2:CreateFleet": true, "ec2:DescribeLaunchTemplateVersions": true}
	input := regexp.MustCompile(`\b(?:autoscaling|elb|elbv2)\.(\w+)Input\{`)
	for folder, service := range map[string]string{"asg": "autoscaling", "balancer": "elasticloadbalancing"} {
		readAll(t, "../internal/cloud/aws/"+folder+"/*.go", func(path string, source []byte) {
			if strings.HasSuffix(path, "_test.go") {
				return
			}
			for _, match := range input.FindAllSubmatch(source, -1) {
				called[service+":"+string(match[1])] = true
			}
		})
	}

	granted := map[string]bool{}
	readAll(t, "iam/*.json", func(path string, content []byte) {
		var policy struct {
			Statement []struct {
				Action   []string
				Resource string
			}
		}
		if err := json.Unmarshal(content, &policy); err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		for _, statement := range policy.Statement {
			for _, action := range statement.Action {
				granted[action] = true
				if statement.Resource == "*" && !strings.Contains(action, ":Describe") {
					t.Errorf("%s grants %s on everything", path, action)
				}
			}
		}
	})
	if diff := cmp.Diff(called, granted); diff != "" {
		t.Errorf("-called +granted:\n%s", diff)
	}
}

// China's ARNs begin with arn:aws-cn, and GovCloud's with arn:aws-us-gov.
func TestIAMPoliciesFitEveryPartition(t *testing.T) {
	readAll(t, "iam/*.json", func(path string, content []byte) {
		if text := string(content); strings.Count(text, "arn:") != strings.Count(text, "arn:PARTITION:") {
			t.Errorf("%s names a partition", path)
		}
	})
}
