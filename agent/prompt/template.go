package prompt

import (
	"errors"
	"fmt"
	"time"

	"github.com/ardanlabs/jinja"
	"github.com/ncruces/go-strftime"

	"github.com/pipit/pipit/quant/tokenizer"
)

const maxTemplateBytes = 256 << 10

// own starts the names that a rewritten template uses for our functions and variables.
const own = "pipit_"

// today is the date that templates see. The real one would make a job that is run again differ,
// void the cached prefix at midnight, and be 1970 on a board with no clock. This is the date that
// Llama 3's templates use when they are given none.
var today = time.Date(2024, time.July, 26, 0, 0, 0, 0, time.UTC)

// A function is a filter or a global of a template. A filter's input is args[0].
type function = func(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error)

// compile rewrites source and hands it to the engine. The engine has no hooks, so rewriting is
// how markers get their marks, how work is bounded, and how its departures from Python's Jinja
// are put right.
func compile(source string, t *tokenizer.Tokenizer) (*jinja.Template, error) {
	if source == "" {
		return nil, errors.New("the model has no chat template")
	}
	if len(source) > maxTemplateBytes {
		return nil, fmt.Errorf("the model's chat template has %d bytes, over the limit of %d", len(source), maxTemplateBytes)
	}
	rewritten, err := rewrite(source, t)
	var template *jinja.Template
	if err == nil {
		template, err = jinja.Compile(rewritten)
	}
	if err != nil {
		return nil, fmt.Errorf("the model's chat template does not parse: %w", err)
	}
	return template, nil
}

// execute runs a template, adding our functions to vars. The engine panics on some mistakes,
// such as a filter without its arguments.
func execute(template *jinja.Template, vars map[string]jinja.Value, b *budget) (text string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("cannot be evaluated: %v", cause)
		}
	}()
	define(vars, "", map[string]function{"strftime_now": strftimeNow, "dict": newDict, "range": newRange, "namespace": b.namespace})
	define(vars, own, b.functions())
	define(vars, own, map[string]function{"needle": needle, "dictsort": dictsort, "map_with_filter": mapWithFilter})
	for name, method := range stringMethods {
		vars[own+name] = jinja.NewCallable(name, method.call)
	}
	return template.RenderValues(vars)
}

func define(vars map[string]jinja.Value, prefix string, functions map[string]function) {
	for name, f := range functions {
		vars[prefix+name] = jinja.NewCallable(name, f)
	}
}

func strftimeNow(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	return jinja.NewString(strftime.Format(display(argument(args, 0)), today)), nil
}

// argument returns args[i], or an undefined value.
func argument(args []jinja.Value, i int) jinja.Value {
	if i < len(args) {
		return args[i]
	}
	return jinja.Undefined()
}
