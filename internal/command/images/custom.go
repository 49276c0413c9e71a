package images

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/nodesteward/nodesteward/internal/kube"
)

const (
	// One definition can be a megabyte of schema.
	definitionsPerPage = 20
	objectsPerPage     = 500
)

var (
	// mayNameImage matches the schema of a kind that has a field "image", or fields that it does not declare.
	mayNameImage = regexp.MustCompile(`"image":|"x-kubernetes-preserve-unknown-fields":`)
	// imageField matches the key at any depth of an object.
	imageField = regexp.MustCompile(`"image":`)
	// plainReference leaves out what a template has yet to fill in.
	plainReference = regexp.MustCompile(`^\w[\w./:@-]*$`)
)

// definition is the part of a CustomResourceDefinition that says where its objects are, and what they may hold.
type definition struct {
	Spec struct {
		Group    string
		Names    struct{ Plural string }
		Versions []struct {
			Name            string
			Served, Storage bool
			Schema          json.RawMessage
		}
	}
}

// versionToList is empty if the kind can't name an image. It prefers the stored version, which needs no conversion webhook.
func (d definition) versionToList() (version string) {
	for _, v := range d.Spec.Versions {
		if v.Served && mayNameImage.Match(v.Schema) && (version == "" || v.Storage) {
			version = v.Name
		}
	}
	return version
}

// addCustom covers custom resources that have no pod now, such as a Knative Service at zero or a scheduled workflow.
func (r references) addCustom(ctx context.Context, api *kube.Client) error {
	var kinds []metav1.GroupVersionResource
	definitions := metav1.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	err := eachAsJSON(ctx, api, definitions, definitionsPerPage, func(d definition) {
		if version := d.versionToList(); version != "" {
			kinds = append(kinds, metav1.GroupVersionResource{Group: d.Spec.Group, Version: version, Resource: d.Spec.Names.Plural})
		}
	})
	if err != nil {
		return err
	}
	for _, kind := range kinds {
		err := eachAsJSON(ctx, api, kind, objectsPerPage, r.addFields)
		// A definition may have been deleted since.
		if kube.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// addFields takes references, image volumes, and references in parts, as operators copy those from charts.
func (r references) addFields(object json.RawMessage) {
	for _, key := range imageField.FindAllIndex(object, -1) {
		var parts struct{ Reference, Registry, Repository, Name, Tag, Digest string }
		// A value of another shape fills nothing, or only the parts that are text.
		_ = json.NewDecoder(bytes.NewReader(object[key[1]:])).Decode(&parts.Reference)
		_ = json.NewDecoder(bytes.NewReader(object[key[1]:])).Decode(&parts)
		name := cmp.Or(parts.Reference, parts.Repository, parts.Name)
		reference := path.Join(parts.Registry, name) + strings.TrimSuffix(":"+parts.Tag, ":") + strings.TrimSuffix("@"+parts.Digest, "@")
		if name != "" && plainReference.MatchString(reference) {
			r.add(reference)
		}
	}
}

// eachAsJSON pages by hand, because the pager needs a typed list.
func eachAsJSON[Item any](ctx context.Context, api *kube.Client, kind metav1.GroupVersionResource, limit int, visit func(Item)) error {
	for next := ""; ; {
		var page struct {
			Metadata metav1.ListMeta
			Items    []Item
		}
		result := api.Core().Get().AbsPath("/apis", kind.Group, kind.Version, kind.Resource).
			Param("limit", strconv.Itoa(limit)).Param("continue", next).
			SetHeader("Accept", runtime.ContentTypeJSON).Timeout(kube.CallTimeout).Do(ctx)
		body, err := result.Raw()
		if err == nil {
			err = json.Unmarshal(body, &page)
		}
		if err != nil {
			return fmt.Errorf("list %s.%s: %w", kind.Resource, kind.Group, cmp.Or(result.Error(), err))
		}
		for _, item := range page.Items {
			visit(item)
		}
		if next = page.Metadata.Continue; next == "" {
			return nil
		}
	}
}
