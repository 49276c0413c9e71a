package artifact

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// sourceAnnotation holds the SourceID of an image. Unlike the digest, it is the same for any choice of architectures.
const sourceAnnotation = "dev.nodesteward.source"

// ErrTagTaken is why Push does not move a tag: the nodes that have pulled it would go on running the old image.
var ErrTagTaken = errors.New("that tag already names an image built from other code")

// Push sends the image to a registry, with the credentials that `docker login` or `podman login` saved.
func Push(ctx context.Context, index v1.ImageIndex, tag name.Tag) error {
	if err := push(index, tag, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("push %s: %w", tag, err)
	}
	return nil
}

func push(index v1.ImageIndex, tag name.Tag, options ...remote.Option) error {
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	manifest, err := index.IndexManifest()
	if err != nil {
		return err
	}
	// By digest first, because some registries deny every read until a push has made the repository.
	if err := remote.WriteIndex(tag.Digest(digest.String()), index, options...); err != nil {
		return err
	}
	if err := checkTag(tag, manifest.Annotations[sourceAnnotation], options); err != nil {
		return err
	}
	return remote.Tag(tag, index, options...)
}

// checkTag returns nil if the tag is free, or names an image of the same source.
func checkTag(tag name.Tag, source string, options []remote.Option) error {
	tagged, err := remote.Get(tag, options...)
	if refusal, ok := errors.AsType[*transport.Error](err); ok && refusal.StatusCode == http.StatusNotFound {
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot tell whether the tag is free: %w", err)
	}
	var manifest v1.IndexManifest
	if err := json.Unmarshal(tagged.Manifest, &manifest); err != nil {
		return err
	}
	if source == "" || manifest.Annotations[sourceAnnotation] != source {
		return ErrTagTaken
	}
	return nil
}
