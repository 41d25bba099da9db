package reply

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/constrain"
)

// jsonBody is {"name": NAME, KEY: ARGUMENTS}.
type jsonBody struct{ key string }

func (jsonBody) heads(name string) []string {
	name = `"` + name + `"` // it has nothing to escape
	return []string{`{"name": ` + name, `{"name":` + name, `{"type": "function", "name": ` + name}
}

func (b jsonBody) joint() string { return `, "` + b.key + `": ` }

func (jsonBody) delimiter() string { return "" }

func (b jsonBody) tail(schema []byte, _ constrain.Expr, budget constrain.Budget) (constrain.Expr, error) {
	arguments, err := budget.Schema(schema)
	return constrain.Seq(constrain.Literal(b.joint()), arguments, constrain.Literal("}")), err
}

func (b jsonBody) write(name, arguments string) string {
	return b.heads(name)[0] + b.joint() + arguments + "}"
}

func (b jsonBody) read(text string, _ []job.Tool) (call job.Call, rest string, err error) {
	var members map[string]json.RawMessage
	d := json.NewDecoder(strings.NewReader(text))
	if err := errors.Join(d.Decode(&members), json.Unmarshal(members["name"], &call.Name)); err != nil {
		return call, "", fmt.Errorf("the call %.100q matched its grammar, but does not parse: %w", text, err)
	}
	call.Arguments = string(members[b.key])
	return call, text[d.InputOffset():], nil
}

// argumentsSchema returns a schema of the objects that a tool's parameters allow.
func argumentsSchema(parameters []byte) ([]byte, error) {
	var keywords map[string]json.RawMessage
	_ = json.Unmarshal(parameters, &keywords) // in a valid job they are an object, or absent
	if len(keywords) == 0 {
		return []byte(`{"const":{}}`), nil
	}
	added := "{"
	if kind, typed := keywords["type"]; !typed {
		added += `"type":"object",`
	} else if string(kind) != `"object"` {
		return nil, fmt.Errorf(`%w: arguments are an object, so "type" must be "object", not %.40s`, constrain.ErrInvalid, kind)
	}
	_, rest, _ := strings.Cut(string(parameters), "{")
	return []byte(added + rest), nil
}
