package awsconfig

import (
	"errors"
	"fmt"

	"github.com/aws/smithy-go"

	"github.com/nodesteward/nodesteward/internal/retry"
)

// Code returns the error code that AWS answered with, or "".
func Code(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return ""
}

// Explain says what a failed call was for, and marks refusals as permanent. It passes nil through.
func Explain(doing string, err error) error {
	if err == nil {
		return nil
	}
	// The SDK's own wrapping holds a request ID, which would make each repeat of a failure look new.
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		err = api
	}
	switch Code(err) {
	case "AccessDenied", "AccessDeniedException", "UnauthorizedOperation":
		return retry.Permanent(fmt.Errorf("%s: %w; allow it in the agent's IAM policy", doing, err))
	case "ValidationError", "TargetGroupNotFound", "LoadBalancerNotFound", "InvalidTarget", "InvalidInstance",
		"TooManyTargets", "TooManyRegistrationsForTargetId":
		return retry.Permanent(fmt.Errorf("%s: %w", doing, err))
	}
	return fmt.Errorf("%s: %w", doing, err)
}
