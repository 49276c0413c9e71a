package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxReviewSize holds an object and its old version, each of which the API server limits to 3 MiB.
const maxReviewSize = 7 << 20

var errTooLarge = fmt.Errorf("a review may be at most %d MiB", maxReviewSize>>20)

// decision is the answer to one review. Its zero value allows the object as it is.
type decision struct {
	patch   patch
	warning string
	denial  *metav1.Status
}

func deny(code int32, message string) decision {
	reason := metav1.StatusReasonForbidden
	switch code {
	case http.StatusConflict:
		reason = metav1.StatusReasonConflict
	case http.StatusTooManyRequests:
		reason = metav1.StatusReasonTooManyRequests
	}
	return decision{denial: &metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message}}
}

// A reviewer's decision applies even if it also returns an error. The error says what could not be checked.
type reviewer func(context.Context, *admissionv1.AdmissionRequest) (decision, error)

func (w *Webhook) reviewRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /mutate/pods", w.handle(hookPods, w.reviewPod))
	mux.Handle("POST /mutate/workloads", w.handle(hookWorkloads, w.reviewWorkload))
	mux.Handle("POST /validate/evictions", w.handle(hookEvictions, w.reviewEviction))
	mux.Handle("POST /validate/other-drains", w.handle(hookOtherDrains, w.reviewOtherDrain))
	return mux
}

func (w *Webhook) handle(hook string, decide reviewer) http.HandlerFunc {
	return func(out http.ResponseWriter, in *http.Request) {
		start := time.Now()
		result, err := w.respond(out, in, decide)
		if err != nil {
			result = resultError
			w.log.Warn("review failed", "hook", hook, "error", err)
		}
		w.metrics.requests.WithLabelValues(hook, result).Inc()
		w.metrics.latency.WithLabelValues(hook).Observe(time.Since(start).Seconds())
	}
}

func (w *Webhook) respond(out http.ResponseWriter, in *http.Request, decide reviewer) (result string, err error) {
	if in.ContentLength > maxReviewSize {
		http.Error(out, errTooLarge.Error(), http.StatusRequestEntityTooLarge)
		return resultError, errTooLarge
	}
	release, err := w.inFlight.reserve(in.Context(), in.ContentLength)
	if err != nil {
		http.Error(out, err.Error(), http.StatusServiceUnavailable)
		return resultError, err
	}
	defer release()

	review, status, err := readReview(out, in)
	if err != nil {
		http.Error(out, err.Error(), status)
		return resultError, err
	}
	d, checkErr := decide(in.Context(), review.Request)
	response := &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: d.denial == nil, Result: d.denial}
	if d.warning != "" {
		response.Warnings = append(response.Warnings, "nodesteward: "+d.warning)
	}
	if checkErr != nil {
		response.Warnings = append(response.Warnings, "nodesteward: allowed without a check: "+checkErr.Error())
	}
	result = resultAllowed
	if d.denial != nil {
		result = resultDenied
	} else if len(d.patch) > 0 {
		result = resultPatched
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		response.Patch, err = json.Marshal(d.patch)
		if err != nil {
			http.Error(out, err.Error(), http.StatusInternalServerError)
			return resultError, err
		}
	}
	out.Header().Set("Content-Type", "application/json")
	err = json.NewEncoder(out).Encode(admissionv1.AdmissionReview{TypeMeta: review.TypeMeta, Response: response})
	return result, errors.Join(checkErr, err)
}

func readReview(out http.ResponseWriter, in *http.Request) (review admissionv1.AdmissionReview, status int, err error) {
	body, err := io.ReadAll(http.MaxBytesReader(out, in.Body, maxReviewSize))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return review, http.StatusRequestEntityTooLarge, errTooLarge
	}
	if err == nil {
		err = json.Unmarshal(body, &review)
	}
	if err != nil {
		return review, http.StatusBadRequest, fmt.Errorf("read the review: %w", err)
	}
	if version := admissionv1.SchemeGroupVersion.String(); review.APIVersion != version || review.Request == nil {
		return review, http.StatusBadRequest, fmt.Errorf("want an AdmissionReview of %s with a request", version)
	}
	return review, http.StatusOK, nil
}

func decode[T any](review *admissionv1.AdmissionRequest, kind string, object *T) error {
	if review.Kind.Kind != kind {
		return fmt.Errorf("got a %.63q where a %s belongs: check the webhook configuration's rules", review.Kind.Kind, kind)
	}
	if err := json.Unmarshal(review.Object.Raw, object); err != nil {
		return fmt.Errorf("read the %s: %w", kind, err)
	}
	return nil
}
