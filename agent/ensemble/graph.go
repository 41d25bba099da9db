package ensemble

// Graph is an ensemble linked to exact versions of its models, with the steps
// of nested ensembles in their place. It never changes.
type Graph struct {
	inputs, outputs []port
	steps           []*step
	streams         []*stream // the first is the job itself, a stream of one item
	models          map[string]bool
	versions        map[string]int // of what is named without one
}

// A port is an input or an output of the graph.
type port struct {
	declaration
	wire *wire
}

// A wire carries one value for each item of its stream.
type wire struct {
	dataType
	stream   *stream
	slot     int    // its place in stream.wires
	producer *step  // nil for an input
	key      string // the producer's name for it
	uses     int    // how often each value is released before it is freed
}

// A step fires once for each item of its stream.
type step struct {
	action
	label           string
	identity        string // does not depend on the order of the steps
	stream          *stream
	emits           *stream // if any of its outputs is streamed
	inputs, outputs map[string]*wire
}

// A stream is the responses of one step, and all that follows from each.
type stream struct {
	index    int // in Graph.streams
	outer    *stream
	producer *step
	window   int // the most items in flight; 0 for no limit
	steps    []*step
	wires    []*wire
	holds    []*wire // values of outer that its steps take, or those of streams within it
}

func (s *step) String() string { return s.label }

// Models returns name@version of each model that the graph runs, sorted.
func (g *Graph) Models() []string { return sortedKeys(g.models) }

// Ports describes the inputs and the outputs, for people.
func (g *Graph) Ports() (inputs, outputs []string) { return describe(g.inputs), describe(g.outputs) }

func describe(ports []port) (all []string) {
	for _, p := range ports {
		form := p.wire.String()
		if p.streamed() {
			form = "a list of " + form
		}
		all = append(all, p.name+" ("+form+")")
	}
	return all
}

func (g *Graph) root() *stream { return g.streams[0] }

func (g *Graph) newStream(outer *stream, producer *step) *stream {
	s := &stream{index: len(g.streams), outer: outer, producer: producer}
	g.streams = append(g.streams, s)
	return s
}

func (s *stream) newWire(t dataType, producer *step, key string) *wire {
	w := &wire{dataType: t, stream: s, slot: len(s.wires), producer: producer, key: key}
	s.wires = append(s.wires, w)
	return w
}

// encloses reports whether inner is s, or arises from its items.
func (s *stream) encloses(inner *stream) bool {
	for inner != nil && inner != s {
		inner = inner.outer
	}
	return inner != nil
}

func (s *stream) narrow(window int) {
	if window > 0 && (s.window == 0 || window < s.window) {
		s.window = window
	}
}

// take counts a use of w by a step of s. A value from further out is used
// until the stream that leads from there to s has ended.
func (s *stream) take(w *wire) {
	if w.uses++; w.stream == s {
		return
	}
	for s.outer != w.stream {
		s = s.outer
	}
	s.holds = append(s.holds, w)
}

// innermost returns the stream in which a step with these inputs fires.
func innermost(s *stream, inputs map[string]*wire) (*stream, error) {
	for _, key := range sortedKeys(inputs) {
		switch other := inputs[key].stream; {
		case s.encloses(other):
			s = other
		case !other.encloses(s):
			return nil, invalid("it joins two different streams, those of %s and %s; nothing says which of their items belong together",
				s.producer, other.producer)
		}
	}
	return s, nil
}

// checkWaits refuses a graph that would stall when a producer has to wait.
func (g *Graph) checkWaits() error {
	if _, cycle := topological(g.steps, (*step).waitsFor); cycle != nil {
		return invalid("these steps would wait for each other, as one takes a stream's items and also what exists only after its end: %s",
			labels(cycle))
	}
	return nil
}

// waitsFor returns the steps that may have to finish before s can.
func (s *step) waitsFor() (steps []*step) {
	for _, key := range sortedKeys(s.inputs) {
		if w := s.inputs[key]; w.producer != nil && w.stream != w.producer.emits {
			steps = append(steps, w.producer)
		}
	}
	if s.emits != nil {
		steps = append(steps, s.emits.steps...)
	}
	return steps
}
