package kube

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// IsRefusal reports whether the API server objects to the request itself, so that another try would get the same answer.
func IsRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) ||
		apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err)
}

// IsFinal is IsRefusal, or an object that does not exist.
func IsFinal(err error) bool { return IsRefusal(err) || apierrors.IsNotFound(err) }

// IsOutage reports whether the API server did not answer, or took no requests.
func IsOutage(err error) bool {
	answered := errors.As(err, new(apierrors.APIStatus))
	return err != nil && (!answered || apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err))
}

// IgnoreNotFound returns nil for an object that does not exist.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
