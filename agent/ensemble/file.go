// Package ensemble runs several models as one. Parse reads an ensemble's file,
// a Catalog links it to stored models as a Graph, and a Worker runs jobs on it.
// Errors are *job.Error values.
package ensemble

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/pipit/pipit/agent/fill"
	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/store"
)

const (
	maxSteps        = 256 // with those of nested ensembles
	defaultInflight = 4
	latest          = -1
	namePattern     = fill.NamePattern
)

// File is an ensemble whose steps fit together, whatever its models turn out to be.
type File struct {
	inputs, outputs []declaration
	steps           []*fileStep // each after those whose results it takes
	inflight        int         // 0 for no limit
}

// A declaration is an input or an output of an ensemble.
type declaration struct {
	name string
	dataType
}

type fileStep struct {
	label           string            // its name in messages
	model           string            // name, name@version or a built-in
	settings        json.RawMessage   // an object
	inputs, outputs map[string]string // from the model's names to the ensemble's
}

// Parse reads an ensemble's file.
func Parse(data []byte) (*File, error) {
	f := &File{}
	err := f.read(data)
	if err == nil {
		err = f.connect()
	}
	if err != nil {
		return nil, job.Errorf(job.InvalidEnsemble, "%s", job.AsError(err).Message)
	}
	return f, nil
}

// Models returns the stored models and ensembles that the steps name, each as
// name or name@version, sorted.
func (f *File) Models() []string {
	refs := map[string]bool{}
	for _, s := range f.steps {
		if !isBuiltin(s.model) {
			refs[s.model] = true
		}
	}
	return sortedKeys(refs)
}

func (f *File) read(data []byte) error {
	text, err := onlyObject(data)
	if err != nil {
		return err
	}
	var top struct {
		Description string          `json:"description"`
		Input       json.RawMessage `json:"input"`
		Output      json.RawMessage `json:"output"`
		Scheduling  json.RawMessage `json:"ensemble_scheduling"`
	}
	if err := job.DecodeObject(text, "ensemble", &top); err != nil {
		return err
	}
	var inputErr, outputErr error
	f.inputs, inputErr = readDeclarations(top.Input, "input")
	f.outputs, outputErr = readDeclarations(top.Output, "output")
	return cmp.Or(f.readScheduling(top.Scheduling), inputErr, outputErr)
}

func onlyObject(data []byte) ([]byte, error) {
	if len(data) > store.MaxEnsembleBytes {
		return nil, invalid("an ensemble's file may have up to %d bytes", store.MaxEnsembleBytes)
	}
	if text := bytes.TrimLeft(data, "\uFEFF \t\r\n"); len(text) == 0 || text[0] == '[' {
		return nil, invalid("an ensemble's file must hold a JSON object")
	}
	values, err := job.Split(data)
	if err != nil {
		return nil, err
	}
	if len(values) > 1 {
		return nil, invalid("an ensemble's file must hold one JSON object, and this has more after it")
	}
	return values[0], nil
}

func (f *File) readScheduling(text json.RawMessage) error {
	var scheduling struct {
		Steps    json.RawMessage `json:"step"`
		Inflight *int32          `json:"max_inflight_requests"`
	}
	if err := job.DecodeObject(orEmpty(text), "ensemble_scheduling", &scheduling); err != nil {
		return err
	}
	if f.inflight = int(job.Or(scheduling.Inflight, defaultInflight)); f.inflight < 0 {
		return invalid(`"max_inflight_requests" must be a count, or 0 for no limit, not %d`, f.inflight)
	}
	var steps []json.RawMessage
	if json.Unmarshal(scheduling.Steps, &steps) != nil || len(steps) == 0 {
		return invalid(`the ensemble has no steps; list them as "step" in "ensemble_scheduling"`)
	}
	if len(steps) > maxSteps {
		return tooManySteps()
	}
	for i, text := range steps {
		s := &fileStep{label: fmt.Sprintf("step %d", i+1)}
		if err := s.read(text); err != nil {
			return within(s.label, err)
		}
		f.steps = append(f.steps, s)
	}
	return nil
}

func tooManySteps() error {
	return invalid("an ensemble may have up to %d steps, counting those of the ensembles in it", maxSteps)
}

func (s *fileStep) read(text json.RawMessage) error {
	var given struct {
		Name     string          `json:"name"`
		Model    string          `json:"model_name"`
		Version  *int32          `json:"model_version"`
		Settings json.RawMessage `json:"settings"`
		Inputs   json.RawMessage `json:"input_map"`
		Outputs  json.RawMessage `json:"output_map"`
	}
	err := job.DecodeObject(text, "step", &given)
	if name := cmp.Or(given.Name, given.Model); name != "" {
		s.label += fmt.Sprintf(" (%.64q)", name)
	}
	s.settings = orEmpty(given.Settings)
	var inputErr, outputErr error
	s.inputs, inputErr = readMap(given.Inputs, "input_map")
	s.outputs, outputErr = readMap(given.Outputs, "output_map")
	_, settingsErr := job.Members(s.settings, "settings")
	return cmp.Or(err, s.setModel(given.Model, job.Or(given.Version, latest)), inputErr, outputErr, settingsErr)
}

func (s *fileStep) setModel(name string, version int32) error {
	switch s.model = name; {
	case name == "":
		return invalid(`it needs "model_name"`)
	case strings.Contains(name, "@"):
		return invalid(`give the version as "model_version", not in "model_name"`)
	case isBuiltin(name) && version != latest:
		return invalid(`a built-in has no versions; remove "model_version"`)
	case isBuiltin(name):
		return nil
	case version > 0:
		s.model = fmt.Sprintf("%s@%d", name, version)
	case version != latest:
		return invalid(`"model_version" must be a number from 1, or -1 for the latest, not %d`, version)
	}
	return store.CheckName(name)
}

func readMap(text json.RawMessage, where string) (map[string]string, error) {
	members, err := job.Members(orEmpty(text), where)
	if err != nil {
		return nil, err
	}
	names := map[string]string{}
	for _, key := range sortedKeys(members) {
		var name string
		if json.Unmarshal(members[key], &name) != nil || !isName(name) {
			return nil, invalid("%q maps %.64q to %.70s; %s", where, key, members[key], nameRule)
		}
		names[key] = name
	}
	return names, nil
}

func readDeclarations(text json.RawMessage, list string) (all []declaration, err error) {
	var items []json.RawMessage
	if json.Unmarshal(text, &items) != nil || len(items) == 0 || len(items) > maxSteps {
		return nil, invalid(`%q must list 1 to %d values, such as [{"name": "question", "data_type": "text"}]`, list, maxSteps)
	}
	for i, item := range items {
		d, err := readDeclaration(item, list)
		if err == nil && slices.ContainsFunc(all, func(other declaration) bool { return other.name == d.name }) {
			err = invalid("%q is listed twice", d.name)
		}
		if err != nil {
			return nil, within(fmt.Sprintf("%s %d", list, i+1), err)
		}
		all = append(all, d)
	}
	return all, nil
}

func readDeclaration(text json.RawMessage, list string) (declaration, error) {
	var given struct {
		Name string          `json:"name"`
		Type string          `json:"data_type"`
		Dims json.RawMessage `json:"dims"`
	}
	if err := job.DecodeObject(text, list, &given); err != nil {
		return declaration{}, err
	}
	if !isName(given.Name) {
		return declaration{}, invalid(`"name" is %.70q; %s`, given.Name, nameRule)
	}
	t, err := readType(given.Type, given.Dims)
	return declaration{given.Name, t}, err
}

const nameRule = "a value's name is 1 to 64 of the characters A-Z a-z 0-9 _ . -, starting with a letter or _"

var wholeName = lazyRegexp("^" + namePattern + "$")

func isName(name string) bool { return wholeName().MatchString(name) }

// lazyRegexp keeps compilation out of the program's start.
func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

func orEmpty(object json.RawMessage) json.RawMessage {
	if object == nil {
		return json.RawMessage("{}")
	}
	return object
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
