package job

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
)

// decode fills what into points to, as strictly as the job itself.
func (m member) decode(into any) error {
	switch into := into.(type) {
	case *[]Message:
		return decodeObjects(m, into, decodeMessage)
	case *[]Part:
		return decodeObjects(m, into, decodePart)
	case *[]Tool:
		return decodeObjects(m, into, decodeTool)
	case *[]ToolCall:
		return decodeObjects(m, into, decodeToolCall)
	case *Call:
		return decodeWith(m, into, decodeCall)
	case *map[string]json.RawMessage:
		return decodeWith(m, into, decodeInputs)
	case **ToolChoice:
		*into = new(ToolChoice)
		return (*into).UnmarshalJSON(m.value)
	case *[][]byte:
		return decodeList(m, into, decodeBase64)
	case *[]byte:
		return decodeBase64(m, into)
	case *json.RawMessage:
		*into = compact(m.value)
		return nil
	}
	return m.decodeByKind(reflect.ValueOf(into).Elem())
}

func (m member) decodeByKind(into reflect.Value) error {
	switch t := into.Type(); {
	case t == reflect.TypeFor[*Logprobs]() && string(m.value) == "false":
		return nil
	case t == reflect.TypeFor[*Logprobs]() && string(m.value) == "true":
		m.value = []byte("0")
	case t.Kind() == reflect.Pointer:
		into.Set(reflect.New(t.Elem()))
		return m.decodeByKind(into.Elem())
	case t.Kind() == reflect.Struct:
		o, err := readObject(m.value, m.path())
		if err != nil {
			return err
		}
		return o.decode(into.Addr().Interface())
	}
	return m.decodePlain(into.Addr().Interface())
}

// Programs that keep all numbers as floats write 64 as 64.0.
var zeroFraction = regexp.MustCompile(`^(-?\d+)\.0+$`)

func (m member) decodePlain(into any) error {
	value := m.value
	if whole := zeroFraction.FindSubmatch(value); whole != nil {
		value = whole[1]
	}
	// In a list, encoding/json would read a null as 0 or "".
	if json.Unmarshal(value, into) != nil || value[0] == '[' && hasNull(value) {
		return m.mustBe(describe(reflect.TypeOf(into)))
	}
	return nil
}

func hasNull(list []byte) bool {
	for item := range items(list) {
		if string(item) == "null" {
			return true
		}
	}
	return false
}

func (m member) mustBe(form string) error {
	return invalid("%.200q must be %s, not %.40s", m.path(), form, m.value)
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return describe(t.Elem())
	case reflect.String:
		return "a text"
	case reflect.Bool:
		return "true or false"
	case reflect.Float64:
		return "a number"
	case reflect.Int32:
		return "a whole number below 2^31"
	case reflect.Uint64:
		return "a whole number from 0 to 2^64-1"
	}
	switch t {
	case reflect.TypeFor[Texts]():
		return "a text or a list of texts"
	case reflect.TypeFor[[]int32]():
		return "a list of whole numbers below 2^31"
	}
	return "a list of texts"
}

func decodeList[T any](m member, into *[]T, decode func(member, *T) error) error {
	if m.value[0] != '[' {
		return m.mustBe("a list")
	}
	for item := range items(m.value) {
		i := len(*into)
		*into = append(*into, *new(T))
		if err := decode(member{name: fmt.Sprintf("%s[%d]", m.path(), i), value: item}, &(*into)[i]); err != nil {
			return err
		}
	}
	return nil
}

func decodeObjects[T any](m member, into *[]T, decode func(object, *T) error) error {
	return decodeList(m, into, func(item member, into *T) error { return decodeWith(item, into, decode) })
}

func decodeWith[T any](m member, into *T, decode func(object, *T) error) error {
	o, err := readObject(m.value, m.path())
	if err != nil {
		return err
	}
	return decode(o, into)
}

func decodeInputs(o object, into *map[string]json.RawMessage) error {
	*into = make(map[string]json.RawMessage, len(o.members))
	for _, m := range o.members {
		(*into)[m.name] = compact(m.value)
	}
	return nil
}

func decodeBase64(m member, into *[]byte) error {
	text, err := m.text()
	if err == nil {
		*into, err = fromBase64(text)
	}
	if err != nil {
		return m.mustBe("base64 text")
	}
	return nil
}

// text returns a string's contents, which are copied only if they have escapes.
func (m member) text() ([]byte, error) {
	if bytes.HasPrefix(m.value, []byte(`"`)) && bytes.IndexByte(m.value, '\\') < 0 {
		return m.value[1 : len(m.value)-1], nil
	}
	var text string
	err := json.Unmarshal(m.value, &text)
	return []byte(text), err
}

// fromBase64 takes text with or without its padding and line breaks.
func fromBase64(text []byte) ([]byte, error) {
	return base64.RawStdEncoding.AppendDecode(nil, bytes.TrimRight(text, "=\r\n"))
}
