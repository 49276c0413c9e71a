package otherdrain

// A dry run of the eviction of ProbePod, which need not exist, gets ProbeAnswer as a warning from a webhook that works.
const (
	ProbePod    = "nodesteward.webhook-probe"
	ProbeAnswer = "the webhook answers"
	// WebhookName is that of the entry in the ValidatingWebhookConfiguration.
	WebhookName = "other-drains.nodesteward.dev"
)
