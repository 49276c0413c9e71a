package deploy_test

import (
	"encoding/json"
	"strings"
	"testing"
	_ "time/tzdata"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodesteward/nodesteward/internal/departure"
	"github.com/nodesteward/nodesteward/internal/unhealthy"
)

func TestValuesOnWhichTheBinaryWouldExitAreRefused(t *testing.T) {
	t.Parallel()
	const chat, webhook = "notify.urlSecret.name=chat,", "webhook.enabled=true,"
	for values, want := range map[string]string{
		"lifespan.max=5d":                                            "lifespan.maxRequest",
		"lifespan.max=168h":                                          "lifespan.maxRequest",
		"lifespan.max=7,lifespan.maxRequest=null":                    "lifespan.maxRequest",
		"lifespan.maxRequest=14,lifespan.max=null":                   "lifespan.maxRequest",
		"lifespan.max=366":                                           "lifespan.max is",
		"lifespan.max=0d":                                            "lifespan.max is",
		"lifespan.maxRequest=36h":                                    "whole days",
		"lifespan.taintKey=example..com/left":                        "taintKey",
		"lifespan.requestLabel=-example.com/days":                    "requestLabel",
		"drain.timeout=0s":                                           "drain.timeout",
		"notices.maintenanceLead=0h0m":                               "notices.maintenanceLead",
		"notices.rebalanceTTL=0.0s":                                  "notices.rebalanceTTL",
		"systemd.beforeStopUnit=flush,systemd.beforeStopTimeout=0s":  "systemd.beforeStopTimeout",
		"throttling.sampleInterval=99ms":                             "throttling.sampleInterval",
		"balancers.linger=87601h":                                    "balancers.linger",
		"reboot.sentinel=reboot-required":                            "reboot.sentinel is",
		"reboot.sentinel=/run/reboot-required,systemd.enabled=false": "systemd.enabled",
		"drain.groupLabel=pool=web":                                  "groupLabel",
		"drain.maxConcurrent=101%":                                   "maxConcurrent",
		"asg.hook=nodesteward,notices.asg=cordon":                    "notices.asg",
		"imdsEndpoint=none,notices.expiry=replace":                   "notices.expiry",
		"imdsEndpoint=none,notices.unhealthy=replace":                "notices.unhealthy",
		"systemd.enabled=false,notices.unhealthy=reboot":             "systemd.enabled",
		"imdsEndpoint=http://127.0.0.1:1/latest":                     "imdsEndpoint",
		"notify.template=hello":                                      "notify.urlSecret.name",
		"notify.headers={A: b}":                                      "notify.urlSecret.name",
		chat + "notify.headers={X Team: b}":                          "headers",
		webhook + "webhook.port=9874":                                "webhook.metricsPort",
		webhook + "webhook.hostNetwork=true,webhook.port=10250":      "the kubelet's port",
		webhook + "webhook.hostNetwork=true,port=9443":               "webhook.hostNetwork",
	} {
		if _, refusal := tryRender(t, "--set="+values); !strings.Contains(refusal, want) {
			t.Errorf("%s: got %q, want a refusal with %q", values, refusal, want)
		}
	}
}

func TestValuesAtTheirLimitsAreAccepted(t *testing.T) {
	t.Parallel()
	for _, values := range []string{
		"lifespan.max=192h,drain.maxConcurrent=100%,throttling.sampleInterval=0.1s,balancers.wait=0s,balancers.linger=87600h,drain.timeout=0h1m",
		"lifespan.max=1,lifespan.maxRequest=0d,systemd.beforeStopTimeout=0s,drain.timeout=,imdsEndpoint=http://[::1]:1/",
		"lifespan.max=365d,lifespan.maxRequest=0364,asg.hook=nodesteward,notices.asg=drain,lifespan.taintKey=left",
		"notify.headers={X-Team:a},extraEnv[0].name=NODESTEWARD_NOTIFY_URL,extraEnv[0].value=http://127.0.0.1:1",
		"notify.template=hello,extraArgs={--notify-url-file=/chat/url}",
	} {
		if _, refusal := tryRender(t, "--set="+values); refusal != "" {
			t.Errorf("%s: %s", values, refusal)
		}
	}
}

// wantVerdict renders with one value set to a text.
func wantVerdict(t *testing.T, name, text string, valid bool, args ...string) {
	t.Helper()
	quoted, _ := json.Marshal(text)
	if _, refusal := tryRender(t, append(args, "--set-json="+name+"="+string(quoted))...); valid != (refusal == "") || !valid && !strings.Contains(refusal, name) {
		t.Errorf("%s=%q is valid: %t, but the chart says %q", name, text, valid, refusal)
	}
}

func TestTheChartReadsAWindowAsTheAgentDoes(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		" ", " mon - FRI, 9 – 17  Europe/Berlin\n", "Fri 22:00-04:00 utc", "Saturday, Sunday", "2:30-24:00", "UTC 23-13 tu,thurs",
		"Mon,9-17,Etc/GMT-1", "Mon America/Port-au-Prince", "Mon Etc/UTC", "Mon CET", "Fri 22-6", "09:00-05:00", "9-0",
		"Mon-Fry 9-17", "Mon Tue", "M 9-17", "9-25", "24-13", "9:60-10", "9-9:00", "9", "9.00-17.00", "Mon 1-2 3-4", "weekdays",
		"UTC", "Mon Local", "Mon 9-17 Europe/Berln", "Mon UTC CET",
	} {
		wantVerdict(t, "drain.window", text, new(departure.Window).Set(text) == nil)
	}
	for text, valid := range map[string]bool{
		"9am-5pm": true, "Mon, 9:30 a.m. - 5 PM, America/Lima": true, "12am-12am": true,
		"9-5": false, "9:30-5:15": false, "13am-5pm": false, "1-5pm": false, "9am-9am": false,
	} {
		wantVerdict(t, "drain.window", text, valid)
	}
}

func TestTheChartReadsASelectorAsTheWebhookDoes(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		"batch", "! example.com/batch, tier != web,a=", "tier in (a, b),size>3,x notin(),y==z",
		"tier: batch", "a==b==c", "tier in a", "a,", "tier=a b", "{tier=a}",
	} {
		_, err := labels.Parse(text)
		wantVerdict(t, "webhook.requestNamespaces", text, err == nil, "--set=webhook.enabled=true")
	}
}

func TestTheChartReadsAConditionAsTheAgentDoes(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		"KernelDeadlock=True:10m", " example.com/Disk = false : 1h30m ", "Ready=False:0", "Stuck=unknown:1.5h",
		"KernelDeadlock", "KernelDeadlock=True", "KernelDeadlock=Yes:10m", "KernelDeadlock=True:10", "KernelDeadlock=True:-1m",
		"Kernel Deadlock=True:1m", "=True:1m", "ready=unknown:5m", "Ready=True:5m", "A=True:1d",
	} {
		var cause string
		if _, err := unhealthy.Parse(text); err != nil {
			cause = err.Error()
		}
		quoted, _ := json.Marshal([]string{text})
		_, refusal := tryRender(t, "--set-json=notices.unhealthyConditions="+string(quoted))
		if (refusal == "") != (cause == "") || !strings.Contains(refusal, cause) {
			t.Errorf("%q: the agent says %q, and the chart %q", text, cause, refusal)
		}
	}
}
