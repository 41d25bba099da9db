package route

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/pipit/pipit/agent/job"
)

// jobKeys are the fields of a job that a route may set. "raw" is not one, so a payload never becomes a special token.
const jobKeys = "op model priority timeout_s max_tokens temperature top_k top_p min_p repeat_penalty presence_penalty frequency_penalty " +
	"seed stop think draft constraint tools tool_choice parallel_tool_calls language"

// Parse reads the tables of a config file. Its error is an Error.
func Parse(tables []map[string]any) ([]*Route, error) {
	routes := make([]*Route, len(tables))
	for i, table := range tables {
		routes[i] = &Route{spec: spec{Name: fmt.Sprint("route-", i+1)}}
		if err := routes[i].read(table, routes[:i]); err != nil {
			fault, _ := errors.AsType[Error](err)
			return nil, Error{i, fault.Key, fmt.Errorf("route %.70q: %w", routes[i].Name, err)}
		}
	}
	if loop := findLoop(routes); loop != nil {
		return nil, Error{slices.Index(routes, loop[0]), "to_topic", loopError(loop)}
	}
	return routes, nil
}

func (r *Route) read(table map[string]any, earlier []*Route) error {
	if name, ok := table["name"].(string); ok {
		r.Name = name
	}
	for _, key := range slices.Sorted(maps.Keys(table)) {
		if err := r.set(key, table[key]); err != nil {
			return err
		}
	}
	switch {
	case len(earlier) == maxRoutes:
		return fmt.Errorf("a file may have up to %d routes", maxRoutes)
	case slices.ContainsFunc(earlier, func(other *Route) bool { return other.Name == r.Name }):
		return faultAt("name", "an earlier route has this name; give each its own")
	case r.Durable && table["name"] == nil:
		return faultAt("durable", `a durable route needs a "name", under which its inputs are kept`)
	}
	return r.prepare()
}

func (r *Route) set(key string, value any) error {
	own, ofJob := keysOf[spec](), strings.Fields(jobKeys)
	switch constraint, isTable := value.(map[string]any); {
	case key == "constraint" && isTable:
		return r.setConstraint(constraint)
	case slices.Contains(own, key):
		return setField("", key, value, &r.spec)
	case slices.Contains(ofJob, key):
		return setField("", key, value, &r.settings)
	}
	return faultAt(key, "unknown key %.70q; the nearest known one is %q, and the agent's settings go above the first [[route]]",
		key, job.Nearest(key, append(own, ofJob...)))
}

// setConstraint takes a schema as JSON text too, which keeps its properties in order.
func (r *Route) setConstraint(table map[string]any) error {
	r.settings.Constraint = &job.Constraint{}
	for _, key := range slices.Sorted(maps.Keys(table)) {
		value := table[key]
		if text, isText := value.(string); isText && key == "json_schema" {
			value = json.RawMessage(text)
		}
		if err := setField("constraint", key, value, r.settings.Constraint); err != nil {
			return err
		}
	}
	return nil
}

// setField decodes one field as strictly as a job's, so that an error has one key.
func setField(table, key string, value, into any) error {
	path := strings.TrimPrefix(table+"."+key, ".")
	text, err := json.Marshal(map[string]any{key: value})
	if err != nil {
		return faultAt(path, "%q is not valid JSON: %s", path, err.Error()[strings.LastIndex(err.Error(), ": ")+2:])
	}
	if err := job.DecodeObject(text, table, into); err != nil {
		return faultAt(path, "%s", job.AsError(err).Message)
	}
	return nil
}

func keysOf[T any]() (keys []string) {
	for field := range reflect.TypeFor[T]().Fields() {
		keys = append(keys, field.Tag.Get("json"))
	}
	return keys
}
