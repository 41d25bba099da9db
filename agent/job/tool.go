package job

import "encoding/json"

// Constraint limits an answer to one of five forms, or to none.
type Constraint struct {
	JSONSchema json.RawMessage `json:"json_schema,omitempty"`
	JSON       bool            `json:"json,omitempty"`
	Regex      *string         `json:"regex,omitempty"`
	Choice     []string        `json:"choice,omitempty"`
	GBNF       *string         `json:"gbnf,omitempty"`

	Prefix    string `json:"prefix,omitempty"`     // the answer starts with it
	MinLength int32  `json:"min_length,omitempty"` // characters
	MaxLength *int32 `json:"max_length,omitempty"`
}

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
