package reply

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/constrain"
	"github.com/pipit/pipit/quant/constrain/schema"
)

// notatedBody is a prefix, the function's name, and its arguments in a notation other than JSON.
type notatedBody struct {
	prefix   string
	notation *schema.Notation
}

func (b notatedBody) heads(name string) []string { return []string{b.prefix + name} }

func (b notatedBody) delimiter() string { return b.notation.Delimiter() }

func (b notatedBody) tail(rules []byte, quote constrain.Expr, budget constrain.Budget) (constrain.Expr, error) {
	return budget.Arguments(rules, b.notation, quote)
}

func (b notatedBody) read(text string, tools []job.Tool) (call job.Call, rest string, err error) {
	text = strings.TrimPrefix(text, b.prefix)
	call.Name, _, _ = strings.Cut(text, b.notation.Opening())
	i := slices.IndexFunc(tools, func(t job.Tool) bool { return t.Function.Name == call.Name })
	if i < 0 {
		return call, "", fmt.Errorf("the call %.100q matched its grammar, but names no tool", text)
	}
	rules, err := argumentsSchema(tools[i].Function.Parameters)
	if err == nil {
		call.Arguments, rest, err = b.notation.Read(text[len(call.Name):], rules)
	}
	return call, rest, err
}

var pythonWords = map[string]string{"null": "None", "true": "True", "false": "False"}

// writePython takes a JSON object. Within lists and mappings, JSON stays as it is.
func writePython(name, arguments string) string {
	d := json.NewDecoder(strings.NewReader(arguments))
	var written []string
	for _, _ = d.Token(); d.More(); {
		var value json.RawMessage
		key, _ := d.Token()
		if d.Decode(&value) != nil {
			break
		}
		if word, ok := pythonWords[string(value)]; ok {
			value = []byte(word)
		}
		written = append(written, fmt.Sprintf("%s=%s", key, value))
	}
	return name + "(" + strings.Join(written, ", ") + ")"
}
