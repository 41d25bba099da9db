package ensemble

import (
	"slices"

	"github.com/pipit/pipit/agent/job"
)

const maxDepth = 8 // of ensembles within ensembles

type linker struct {
	*Graph
	find  finder
	found map[string]member // so that a name means one version throughout
}

// A site is a place where a file's steps go: the top, or a step that names an ensemble.
type site struct {
	file            *File
	path            []string // the ensembles from the top to this one
	label, identity string   // prefixes of its steps'
	stream          *stream  // in which it is called
	firstStream     int      // the streams from this index on arise within it
	wires           map[string]*wire
}

func link(top member, find finder) (*Graph, error) {
	l := linker{&Graph{models: map[string]bool{}, versions: map[string]int{}}, find, map[string]member{}}
	at := site{file: top.file, path: []string{top.Ref()}, stream: l.newStream(nil, nil), firstStream: 1, wires: map[string]*wire{}}
	for _, in := range top.file.inputs {
		at.wires[in.name] = l.root().newWire(in.dataType, nil, "")
		l.inputs = append(l.inputs, port{in, at.wires[in.name]})
	}
	if err := l.expand(at); err != nil {
		return nil, err
	}
	for _, out := range top.file.outputs {
		at.wires[out.name].uses++
		l.outputs = append(l.outputs, port{out, at.wires[out.name]})
	}
	return l.Graph, l.checkWaits()
}

func (l linker) expand(at site) error {
	for _, s := range at.file.steps {
		if err := l.add(at, s); err != nil {
			return within(s.label, err)
		}
	}
	for _, out := range at.file.outputs {
		if w := at.wires[out.name]; !out.accepts(w.dataType) {
			return invalid("the output %q is declared as %s, but %s gives %s", out.name, out.dataType, w.producer, w.dataType)
		}
	}
	return nil
}

func (l linker) add(at site, s *fileStep) error {
	m, err := l.member(s.model)
	if err != nil {
		return err
	}
	sig, act, err := prepare(s, m)
	if err != nil {
		return err
	}
	placed, err := at.place(s, sig)
	if err != nil {
		return err
	}
	if m.file != nil {
		return l.nest(at, s, m, placed)
	}
	if placed.action = act; len(l.steps) == maxSteps {
		return tooManySteps()
	}
	l.attach(at, s, sig, placed)
	return nil
}

func (l linker) member(ref string) (m member, err error) {
	m, known := l.found[ref]
	if known || isBuiltin(ref) {
		return m, nil
	}
	if m, err = l.find(ref); err != nil {
		return m, err
	}
	if l.found[ref] = m; m.file == nil {
		l.models[m.Ref()] = true
	}
	if ref == m.Name {
		l.versions[ref] = m.Version
	}
	return m, nil
}

// prepare returns what a step takes and gives, and what it does unless it names an ensemble.
func prepare(s *fileStep, m member) (sig signature, act action, err error) {
	switch {
	case isBuiltin(s.model):
		sig, act, err = prepareBuiltin(s)
	case m.file == nil:
		sig, act, err = prepareModel(s, m)
	default:
		sig, err = prepareNested(s, m.file)
	}
	if err != nil { // a fault of the ensemble, though it is found by reading a job
		err = invalid("%s", job.AsError(err).Message)
	}
	return sig, act, err
}

func prepareNested(s *fileStep, f *File) (signature, error) {
	if settings, _ := job.Members(s.settings, ""); len(settings) > 0 { // Parse has read them
		return signature{}, invalid(`an ensemble takes no "settings"; its own steps have them`)
	}
	sig := signature{inputs: map[string]input{}, outputs: map[string]output{}}
	for _, in := range f.inputs {
		sig.inputs[in.name] = input{dataType: in.dataType}
	}
	for _, out := range f.outputs {
		sig.outputs[out.name] = output{dataType: out.dataType}
	}
	return sig, nil
}

// place returns a step with its inputs connected.
func (at site) place(s *fileStep, sig signature) (placed *step, err error) {
	if err := sig.check(s, at.wires); err != nil {
		return nil, err
	}
	placed = &step{label: at.label + s.label, inputs: map[string]*wire{}, outputs: map[string]*wire{}}
	placed.identity = at.identity + s.outputs[sortedKeys(s.outputs)[0]]
	for key, name := range s.inputs {
		placed.inputs[key] = at.wires[name]
	}
	if placed.stream, err = innermost(at.stream, placed.inputs); err == nil && placed.stream.index >= at.firstStream {
		placed.stream.narrow(at.file.inflight)
	}
	return placed, err
}

func (l linker) attach(at site, s *fileStep, sig signature, placed *step) {
	l.steps, placed.stream.steps = append(l.steps, placed), append(placed.stream.steps, placed)
	for _, w := range placed.inputs {
		placed.stream.take(w)
	}
	for key, name := range s.outputs {
		out, home := sig.outputs[key], placed.stream
		if out.streamed {
			if placed.emits == nil {
				placed.emits = l.newStream(placed.stream, placed)
				placed.emits.narrow(at.file.inflight)
			}
			home = placed.emits
		}
		at.wires[name] = home.newWire(out.dataType, placed, key)
		placed.outputs[key] = at.wires[name]
	}
}

// nest puts an ensemble's steps in the place of the step that names it.
func (l linker) nest(at site, s *fileStep, m member, placed *step) error {
	switch {
	case slices.Contains(at.path, m.Ref()):
		return invalid("this is a cycle: the ensemble %s would contain itself", m.Name)
	case len(at.path) == maxDepth:
		return invalid("ensembles may nest %d deep", maxDepth)
	}
	inner := site{
		file: m.file, path: append(slices.Clip(at.path), m.Ref()), label: placed.label + ": ", identity: placed.identity + "/",
		stream: placed.stream, firstStream: len(l.streams), wires: placed.inputs,
	}
	if err := l.expand(inner); err != nil {
		return err
	}
	for key, name := range s.outputs {
		at.wires[name] = inner.wires[key]
	}
	return nil
}
