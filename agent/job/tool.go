package job

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
)

const (
	maxTools    = 128
	maxToolName = 128
)

// FunctionType is the type of every Tool and ToolCall.
const FunctionType = "function"

// The modes of a ToolChoice.
const (
	NoTool       = "none"
	AutoTool     = "auto"
	RequiredTool = "required"
)

// Tool is a function that the model may call, in OpenAI's form.
type Tool struct {
	Type     string   `json:"type"`
	Function Function `json:"function"`
}

// Function describes a tool.
type Function struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"` // a JSON Schema
	Strict      *bool           `json:"strict,omitempty"`     // arguments are constrained regardless
}

// ToolChoice says whether a tool must be called. Its JSON is OpenAI's.
type ToolChoice struct {
	Mode string // none, auto or required
	Name string // with required: the only tool that may be called
}

// ToolCall is a call that the model made.
type ToolCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function Call   `json:"function"`
}

// Call is a function's name and its arguments, which are the text of a JSON object.
type Call struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// MarshalJSON implements json.Marshaler.
func (c ToolChoice) MarshalJSON() ([]byte, error) {
	if c.Name == "" {
		return Encode(c.Mode), nil
	}
	return Encode(Tool{Type: FunctionType, Function: Function{Name: c.Name}}), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *ToolChoice) UnmarshalJSON(data []byte) error {
	m := member{name: "tool_choice", value: data}
	if !isObject(data) {
		return m.decode(&c.Mode)
	}
	var named Tool
	if err := decodeWith(m, &named, decodeTool); err != nil {
		return err
	}
	if named.Type != FunctionType || named.Function.Name == "" {
		return badToolChoice()
	}
	*c = ToolChoice{Mode: RequiredTool, Name: named.Function.Name}
	return nil
}

func badToolChoice() error {
	return invalid(`"tool_choice" must be "none", "auto", "required" or {"type": "function", "function": {"name": …}}`)
}

func decodeTool(o object, t *Tool) error {
	t.Type = FunctionType
	return o.decodeLoosely(t)
}

func decodeToolCall(o object, c *ToolCall) error {
	c.Type = FunctionType
	return o.decodeLoosely(c)
}

// decodeCall also takes the arguments as an object, which is how transformers has them.
func decodeCall(o object, c *Call) error {
	if m, given := o.take("arguments"); given && isObject(m.value) {
		c.Arguments = string(compact(m.value))
	} else if given {
		o.members = append(o.members, m)
	}
	return o.decodeLoosely(c)
}

// Callable returns the tools that the model may call.
func (r Request) Callable() []Tool {
	switch choice := Or(r.ToolChoice, ToolChoice{}); {
	case choice.Mode == NoTool:
		return nil
	case choice.Name != "":
		return slices.DeleteFunc(slices.Clone(r.Tools), func(t Tool) bool { return t.Function.Name != choice.Name })
	}
	return r.Tools
}

func (r Request) checkTools() error {
	if len(r.Tools) > maxTools {
		return Errorf(TooLarge, `"tools" has %d tools, over the limit of %d`, len(r.Tools), maxTools)
	}
	for i, t := range r.Tools {
		if err := t.check(fmt.Sprintf("tools[%d]", i)); err != nil {
			return err
		}
		if slices.ContainsFunc(r.Tools[:i], func(other Tool) bool { return other.Function.Name == t.Function.Name }) {
			return invalid(`two of "tools" have the name %q; rename one`, t.Function.Name)
		}
	}
	return r.checkToolChoice()
}

func (r Request) checkToolChoice() error {
	switch c := Or(r.ToolChoice, ToolChoice{Mode: AutoTool}); {
	case c.Mode != RequiredTool && (c.Name != "" || c.Mode != NoTool && c.Mode != AutoTool):
		return badToolChoice()
	case c.Name != "" && len(r.Callable()) == 0:
		return invalid(`"tool_choice" names %.140q, which is not in "tools"`, c.Name)
	case c.Mode == RequiredTool && len(r.Tools) == 0:
		return invalid(`"tool_choice" requires a call, but there are no "tools"`)
	}
	return nil
}

func (t Tool) check(path string) error {
	if err := checkFunction(path, t.Type, t.Function.Name); err != nil || t.Function.Parameters == nil {
		return err
	}
	return checkObject(path+".function.parameters", t.Function.Parameters)
}

func (c ToolCall) check(path string) error {
	return cmp.Or(checkFunction(path, c.Type, c.Function.Name), checkObject(path+".function.arguments", c.Function.Object()))
}

// Object returns the arguments. Some clients send no text for none.
func (c Call) Object() json.RawMessage { return []byte(cmp.Or(c.Arguments, "{}")) }

var toolName = regexp.MustCompile(`^[A-Za-z0-9._:-]+$`)

func checkFunction(path, kind, name string) error {
	switch {
	case kind != FunctionType:
		return invalid(`"%s.type" must be "function", not %.40q`, path, kind)
	case len(name) > maxToolName || !toolName.MatchString(name):
		return invalid(`"%s.function.name" must be 1 to %d of the characters A-Z a-z 0-9 . _ : -, not %.140q`, path, maxToolName, name)
	}
	return nil
}
