package route

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/pipit/pipit/agent/fill"
	"github.com/pipit/pipit/agent/job"
)

// The fields of a template. After a dot comes a path in the JSON, or a level's number.
const (
	payloadField = "payload"
	topicField   = "topic"
)

// checkFields reports a field that the route's inputs cannot fill.
func (r *Route) checkFields(key string, t fill.Template) error {
	for _, name := range t.Fields() {
		if err := r.checkField(name); err != nil {
			return faultAt(key, "{{%s}} in %q: %w", name, key, err)
		}
	}
	return nil
}

func (r *Route) checkField(name string) error {
	switch root, _, part := strings.Cut(name, "."); {
	case root != payloadField && root != topicField:
		return fmt.Errorf(`fields are {{payload}}, {{topic}} and {{topic.1}}; with payload = "json", write {{payload.%s}}`, name)
	case root == payloadField && r.isMedia():
		return fmt.Errorf("the %s is no text; it goes to the model beside the prompt", r.Payload)
	case root == payloadField && part && r.Payload != jsonPayload:
		return errors.New(`it needs payload = "json"`)
	case root == topicField && r.FromTopic == "":
		return errors.New("a line from a port has no topic")
	case root == topicField && part && level(r.FromTopic, name) == "" && (levelNumber(name) < 1 || !strings.HasSuffix(r.FromTopic, "#")):
		return errors.New(`"from_topic" has no such level; they count from 1`)
	}
	return nil
}

// levelNumber returns the N of topic.N, and 0 for any other field.
func levelNumber(name string) int {
	n, _ := strconv.Atoi(strings.TrimPrefix(name, topicField+"."))
	return n
}

// level returns the level that a field names, or "".
func level(topic, name string) string {
	if levels, n := strings.Split(topic, "/"), levelNumber(name); n >= 1 && n <= len(levels) {
		return levels[n-1]
	}
	return ""
}

// values are one input's fields.
type values map[string]gjson.Result

func (v values) text(name string) string {
	if v[name].Type == gjson.String {
		return v[name].Str
	}
	return v[name].Raw // a number as it was written
}

func (v values) fill(t fill.Template) (string, error) {
	if t.Size(v.text) > job.MaxTextBytes {
		return "", fmt.Errorf("the filled template is over the limit of %d bytes", job.MaxTextBytes)
	}
	return t.Fill(v.text), nil
}

// values returns all the fields that the route uses.
func (r *Route) values(in input) (values, error) {
	payload, err := r.text(in.payload)
	if err != nil {
		return nil, err
	}
	v := values{}
	for _, name := range r.fields {
		if v[name] = r.value(name, in.topic, payload); v[name].Type == gjson.Null {
			return nil, fmt.Errorf("the input has no {{%s}}", name)
		}
	}
	return v, nil
}

func (r *Route) text(payload []byte) (string, error) {
	if r.isMedia() {
		return "", nil
	}
	payload = bytes.TrimSpace(bytes.TrimPrefix(payload, []byte("\uFEFF")))
	switch {
	case !utf8.Valid(payload):
		return "", errors.New(`the payload is not UTF-8; for a file, set "payload" to image or audio`)
	case r.Payload == jsonPayload && !json.Valid(payload):
		return "", fmt.Errorf("the payload is not JSON: %.40q", payload)
	}
	return string(payload), nil
}

func (r *Route) value(name, topic, payload string) gjson.Result {
	text := level(topic, name)
	switch path, inside := strings.CutPrefix(name, payloadField+"."); {
	case inside:
		return gjson.Get(payload, path) // a name has none of gjson's operators
	case name == payloadField && r.Payload == jsonPayload:
		return gjson.Parse(payload)
	case name == payloadField:
		text = payload
	case name == topicField:
		text = topic
	}
	if text == "" {
		return gjson.Result{}
	}
	return gjson.Result{Type: gjson.String, Str: text}
}
