package prompt

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"

	"github.com/pipit/pipit/agent/job"
)

const (
	maxRange      = 100_000 // as in transformers' sandbox
	maxRenderTime = 10 * time.Second
	maxValueDepth = job.MaxDepth + 32 // the deepest arguments, with room around them
	valueOverhead = 32                // bytes counted for each value beyond its text
)

// A budget bounds one run of a template. Its limits grow with the conversation.
type budget struct {
	steps      int64 // loop turns and macro calls left
	size       int64 // bytes that the output, or one value, may take
	written    int64
	depth      int       // of macro calls
	deadline   time.Time // for the steps that are few but slow
	breaking   bool      // a break is on its way from the inner loop to the template's own
	namespaces map[*jinja.Dict]bool
}

func newBudget(c Conversation) *budget {
	s := job.Request{Messages: c.Messages, Tools: c.Tools}.Size()
	return &budget{
		steps: 200_000 + 64*s.Items + s.JSON, size: 1<<20 + s.Items<<10 + 16*(s.Text+s.JSON),
		deadline: time.Now().Add(maxRenderTime), namespaces: map[*jinja.Dict]bool{},
	}
}

// functions returns those that rewritten templates call.
func (b *budget) functions() map[string]function {
	return map[string]function{
		"emit": b.emit, "keep": b.keep, "store": b.store, "times": b.times, "replace": b.replace, "tojson": b.toJSON,
		"step": b.step, "enter": b.enter, "leave": b.leave, "break": b.startBreak, "broke": b.endBreak,
	}
}

func (b *budget) spend() error {
	if b.steps--; b.steps < 0 {
		return errors.New("it loops too many times")
	}
	if time.Now().After(b.deadline) {
		return fmt.Errorf("it ran for more than %v", maxRenderTime)
	}
	return nil
}

// fits takes a float64 so that products of sizes cannot overflow.
func (b *budget) fits(bytes float64) error {
	if bytes > float64(b.size) {
		return fmt.Errorf("it makes more than %d bytes", b.size)
	}
	return nil
}

// step returns the one-item list that a loop's body runs over.
func (b *budget) step(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	return jinja.NewList(args), b.spend()
}

func (b *budget) startBreak([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
	b.breaking = true
	return jinja.None(), nil
}

func (b *budget) endBreak([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
	defer func() { b.breaking = false }()
	return jinja.NewBool(b.breaking), nil
}

// enter starts a macro's body; args are its parameters.
func (b *budget) enter(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if b.depth++; b.depth > maxNesting {
		return jinja.None(), fmt.Errorf("macros call each other more than %d deep", maxNesting)
	}
	return jinja.None(), errors.Join(b.spend(), b.check(jinja.NewList(args), true))
}

func (b *budget) leave([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
	b.depth--
	return jinja.None(), nil
}

func (b *budget) emit(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	text := display(args[0])
	b.written += int64(len(text))
	return jinja.NewString(text), b.fits(float64(b.written))
}

// keep passes a value on to a variable.
func (b *budget) keep(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	return args[0], b.check(args[0], true)
}

// store passes args[0] on to an attribute of args[1]. Namespaces are all that can change and
// cannot hold each other, so no value holds itself.
func (b *budget) store(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if !args[1].IsDict() || !b.namespaces[args[1].AsDict()] {
		return args[0], errors.New("it sets an attribute of something that is not a namespace")
	}
	return args[0], b.check(args[0], false)
}

func (b *budget) namespace(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
	ns, _ := newDict(args, named)
	err := b.check(ns, false)
	b.namespaces[ns.AsDict()] = true
	return ns, err
}

// check refuses a value that is too large or too deep.
func (b *budget) check(v jinja.Value, namespaces bool) error {
	w := weigher{budget: b, allowNamespaces: namespaces}
	return w.add(v, 0)
}

type weigher struct {
	*budget
	allowNamespaces bool
	bytes           float64
}

func (w *weigher) add(v jinja.Value, depth int) error {
	if depth > maxValueDepth {
		return fmt.Errorf("it nests values more than %d deep", maxValueDepth)
	}
	if v.IsDict() && !w.allowNamespaces && w.namespaces[v.AsDict()] {
		return errors.New("it puts a namespace in a namespace")
	}
	if w.bytes += valueOverhead; v.IsString() {
		w.bytes += float64(len(v.AsString()))
	}
	for _, member := range members(v) {
		if err := w.add(member, depth+1); err != nil {
			return err
		}
	}
	return w.fits(w.bytes)
}

// members returns a list's items, or a mapping's keys and values.
func members(v jinja.Value) (all []jinja.Value) {
	if v.IsList() {
		return v.AsList().Items
	}
	if v.IsDict() {
		for key, value := range v.AsDict().Data {
			all = append(all, jinja.NewString(key), value)
		}
	}
	return all
}

// times is the * operator.
func (b *budget) times(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	x, y := args[0], argument(args, 1)
	if y.IsString() {
		x, y = y, x
	}
	switch {
	case x.IsInt() && y.IsInt():
		return jinja.NewInt(x.AsInt() * y.AsInt()), nil
	case x.IsNumber() && y.IsNumber():
		return jinja.NewFloat(toFloat(x) * toFloat(y)), nil
	case x.IsString() && y.IsInt():
		return b.repeat(x.AsString(), max(y.AsInt(), 0))
	}
	return x, errors.New("* takes two numbers, or text and an integer")
}

func (b *budget) repeat(text string, n int64) (jinja.Value, error) {
	if err := b.fits(float64(max(len(text), 1)) * float64(n)); err != nil {
		return jinja.None(), err
	}
	return jinja.NewString(strings.Repeat(text, int(n))), nil
}

// replace is the filter and the method.
func (b *budget) replace(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
	text, old, with := display(args[0]), sought(argument(args, 1)), display(argument(args, 2))
	if err := b.fits(float64(strings.Count(text, old)) * float64(len(with))); err != nil {
		return jinja.None(), err
	}
	return jinja.NewString(strings.Replace(text, old, with, count(argument(args, 3), named["count"]))), nil
}
