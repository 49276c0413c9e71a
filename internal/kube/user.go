package kube

import (
	"context"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
)

// User returns the name by which the API server knows the caller, as kubectl auth whoami does, or "" if it does not say.
func (c *Client) User(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	body, _ := c.core.Post().AbsPath("/apis/authentication.k8s.io/v1/selfsubjectreviews").
		SetHeader("Accept", runtime.ContentTypeJSON).SetHeader("Content-Type", runtime.ContentTypeJSON).
		Body([]byte(`{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`)).Do(ctx).Raw()
	var review struct {
		Status struct{ UserInfo struct{ Username string } }
	}
	_ = json.Unmarshal(body, &review) // a refusal has no name either
	return fmt.Sprintf("%.200s", review.Status.UserInfo.Username)
}
