package lab

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
)

// Crowd shows an agent behind a Proxy more pods than a real API server could hold here. Each Deployment of the
// namespace seems to have Extra more pods, which are ready on other nodes and never change.
// Like an API server without the feature WatchList, it does not stream lists.
type Crowd struct {
	Cluster   *Cluster
	Namespace string
	Extra     int

	mu     sync.Mutex
	models []corev1.Pod
	listed map[string]bool
}

// Copy has the extra pods of a Deployment look like this one of its pods.
func (c *Crowd) Copy(pod *corev1.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.models = append(c.models, *pod)
}

// Listed counts the label selectors whose pods have been listed to their end.
func (c *Crowd) Listed() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.listed)
}

// Intercept is for StartProxy.
func (c *Crowd) Intercept(w http.ResponseWriter, r *http.Request, next http.Handler) {
	query := r.URL.Query()
	switch {
	case query.Get("sendInitialEvents") == "true":
		answer(w, nil, &apierrors.StatusError{ErrStatus: metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusUnprocessableEntity, Reason: metav1.StatusReasonInvalid,
			Message: "sendInitialEvents is forbidden for watch unless the WatchList feature gate is enabled",
		}})
	case r.Method != http.MethodGet:
		next.ServeHTTP(w, r)
	case r.URL.Path == "/api/v1/namespaces/"+c.Namespace+"/pods" && !query.Has("watch"):
		list, err := c.listPods(r)
		answer(w, list, err)
	case strings.HasPrefix(r.URL.Path, "/apis/apps/v1/namespaces/"+c.Namespace+"/"):
		c.serveOwners(w, r)
	default:
		next.ServeHTTP(w, r)
	}
}

// serveOwners answers a get, a list or a watch with counts that include the extra pods.
func (c *Crowd) serveOwners(w http.ResponseWriter, r *http.Request) {
	request := c.Cluster.Client.AppsV1().RESTClient().Get().RequestURI(r.URL.RequestURI())
	if !r.URL.Query().Has("watch") {
		object, err := request.Do(r.Context()).Get()
		answer(w, c.raise(object), err)
		return
	}
	events, err := request.Watch(r.Context())
	if err != nil {
		answer(w, nil, err)
		return
	}
	defer events.Stop()
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf+";stream=watch")
	frames, response := protobuf.LengthDelimitedFramer.NewFrameWriter(w), http.NewResponseController(w)
	for response.Flush() == nil {
		event, open := <-events.ResultChan()
		if !open {
			return
		}
		object, err1 := runtime.Encode(protobufEncoder(), c.raise(event.Object))
		frame, err2 := (&metav1.WatchEvent{Type: string(event.Type), Object: runtime.RawExtension{Raw: object}}).Marshal()
		if _, err3 := frames.Write(frame); errors.Join(err1, err2, err3) != nil {
			return
		}
	}
}

func (c *Crowd) raise(object runtime.Object) runtime.Object {
	var counts []*int32
	switch o := object.(type) {
	case *appsv1.Deployment:
		counts = []*int32{o.Spec.Replicas, &o.Status.Replicas, &o.Status.UpdatedReplicas, &o.Status.ReadyReplicas, &o.Status.AvailableReplicas}
	case *appsv1.ReplicaSet:
		counts = []*int32{o.Spec.Replicas, &o.Status.Replicas, &o.Status.ReadyReplicas, &o.Status.AvailableReplicas}
	case *appsv1.DeploymentList, *appsv1.ReplicaSetList:
		_ = meta.EachListItem(o, func(item runtime.Object) error { c.raise(item); return nil })
	}
	for _, count := range counts {
		if count != nil { // A bookmark has no spec.
			*count += int32(c.Extra)
		}
	}
	return object
}

// listPods returns a page of the real pods followed by the extra ones. Its token is "OFFSET/RESOURCE-VERSION".
func (c *Crowd) listPods(r *http.Request) (*corev1.PodList, error) {
	query := r.URL.Query()
	options := metav1.ListOptions{LabelSelector: query.Get("labelSelector"), FieldSelector: query.Get("fieldSelector")}
	offsetText, version, continued := strings.Cut(query.Get("continue"), "/")
	if continued {
		options.ResourceVersion, options.ResourceVersionMatch = version, metav1.ResourceVersionMatchExact
	}
	list, err := c.Cluster.Client.CoreV1().Pods(c.Namespace).List(r.Context(), options)
	if err != nil {
		return nil, err
	}
	// The API server has accepted both selectors.
	byLabel, _ := labels.Parse(options.LabelSelector)
	byField, _ := fields.ParseSelector(options.FieldSelector)
	c.mu.Lock()
	defer c.mu.Unlock()
	var models []corev1.Pod
	for _, model := range c.models {
		if byLabel.Matches(labels.Set(model.Labels)) && byField.Matches(fields.Set{"spec.nodeName": "elsewhere", "status.phase": "Running"}) {
			models = append(models, model)
		}
	}

	stored := list.Items
	offset, _ := strconv.Atoi(offsetText)
	end := len(stored) + len(models)*c.Extra
	// The watch cache answers for version 0, and ignores the limit.
	if limit, _ := strconv.Atoi(query.Get("limit")); limit > 0 && query.Get("resourceVersion") != "0" && offset+limit < end {
		end = offset + limit
		list.Continue = fmt.Sprint(end, "/", list.ResourceVersion)
	} else if len(models) > 0 {
		if c.listed == nil {
			c.listed = map[string]bool{}
		}
		c.listed[options.LabelSelector] = true
	}
	list.Items = make([]corev1.Pod, 0, end-offset)
	for i := offset; i < end; i++ {
		if i < len(stored) {
			list.Items = append(list.Items, stored[i])
			continue
		}
		pod := models[(i-len(stored))/c.Extra]
		pod.Name = fmt.Sprint(pod.GenerateName, "extra-", (i-len(stored))%c.Extra)
		pod.UID, pod.Spec.NodeName = types.UID(pod.Name), "elsewhere"
		list.Items = append(list.Items, pod)
	}
	return list, nil
}

// answer writes an object or an error in protobuf.
func answer(w http.ResponseWriter, object runtime.Object, err error) {
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	if err != nil {
		failure := apierrors.NewInternalError(err)
		errors.As(err, &failure)
		object = &failure.ErrStatus
		w.WriteHeader(int(failure.ErrStatus.Code))
	}
	_ = protobufEncoder().Encode(object, w) // The agent may have hung up.
}

func protobufEncoder() runtime.Encoder {
	versions := schema.GroupVersions{corev1.SchemeGroupVersion, appsv1.SchemeGroupVersion}
	return scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), versions)
}
