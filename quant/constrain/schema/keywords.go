package schema

import (
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// read returns the values that a schema allows.
func (c *compiler) read(v *value) set {
	switch {
	case v.kind == kindTrue:
		return everything("")
	case v.kind != kindObject:
		v.refuse(grammar.ErrInvalid, "must be an object, true or false")
	case c.refAlone && v.get("$ref") != nil:
		return c.schema(c.resolve(v.get("$ref")))
	}
	s, own := types(v.get("type")), c.limitsIn(v)
	for _, keyword := range v.items { // in their order, which is that of the properties they bring
		if keyword.name == "properties" {
			s, own = c.meet(s, own), everything("")
		}
		s = c.narrow(s, keyword)
	}
	s = c.meet(s, own)
	for _, keyword := range v.items { // last, when most is known of what they exclude from
		s = c.exclude(s, keyword)
	}
	return s
}

func (c *compiler) schema(v *value) set { return c.setOf(claims{{schema: v}}) }

// limitsIn reads the keywords that each apply to one type.
func (c *compiler) limitsIn(v *value) set {
	s := everything("")
	s[kindNumber].shape, s[kindString].shape = readNumber(v), c.readText(v)
	s[kindArray].shape, s[kindObject].shape = c.readArray(v), c.readObject(v)
	return s
}

func types(keyword *value) (s set) {
	if keyword == nil {
		return everything("")
	}
	names := []*value{keyword}
	if keyword.kind == kindArray {
		names = keyword.items
	}
	for _, name := range names {
		s = joined(s, typeNamed(name))
	}
	return s
}

func typeNamed(name *value) set {
	switch name.string() {
	case "null":
		return set{{kind: kindNull}}
	case "boolean":
		return set{{kind: kindTrue}, {kind: kindFalse}}
	case "integer":
		return set{{kind: kindNumber, shape: integers}}
	case "number":
		return set{{kind: kindNumber}}
	case "string":
		return set{{kind: kindString}}
	case "array":
		return set{{kind: kindArray}}
	case "object":
		return set{{kind: kindObject}}
	}
	name.refuse(grammar.ErrInvalid, "is %.32q, not null, boolean, integer, number, string, array or object", name.text)
	return nil
}

func (c *compiler) narrow(s set, keyword *value) set {
	switch keyword.name {
	case "$ref":
		return c.meet(s, c.schema(c.resolve(keyword)))
	case "const":
		return c.meet(s, constants(keyword))
	case "enum":
		return c.meet(s, constants(keyword.all(kindArray)...))
	case "allOf":
		for _, part := range keyword.all(kindArray) {
			s = c.meet(s, c.schema(part))
		}
	case "anyOf":
		var options set
		for _, part := range keyword.all(kindArray) {
			options = options.with(c.schema(part)...)
		}
		return c.meet(s, options)
	case "unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef", "divisibleBy", "disallow", "extends":
		if keyword.kind != kindTrue {
			keyword.refuse(grammar.ErrUnsupported, "cannot be enforced")
		}
	}
	return s
}

func (c *compiler) exclude(s set, keyword *value) set {
	switch keyword.name {
	case "not":
		return c.subtract(s, c.schema(keyword), keyword)
	case "oneOf":
		return c.oneOf(s, keyword)
	case "if":
		return c.condition(s, keyword)
	case "dependencies", "dependentRequired", "dependentSchemas":
		for _, dependency := range keyword.all(kindObject) {
			s = c.dependency(s, dependency)
		}
	}
	return s
}

func (c *compiler) oneOf(s set, keyword *value) (one set) {
	var options []set
	for _, option := range keyword.all(kindArray) {
		options = append(options, c.schema(option))
	}
	for i, option := range options {
		first, second := s, option
		if properties := keyword.parent.get("properties"); properties != nil && keyword.serial < properties.serial {
			first, second = option, s // members keep the document's order
		}
		only := c.meet(first, second)
		for j, other := range options {
			if i != j {
				only = c.subtract(only, other, keyword)
			}
		}
		one = one.with(only...)
	}
	return one
}

func (c *compiler) condition(s set, keyword *value) set {
	then, otherwise := keyword.parent.get("then"), keyword.parent.get("else")
	if then == nil && otherwise == nil {
		return s
	}
	passed, failed := c.meet(s, c.schema(keyword)), s
	if then != nil {
		passed = c.meet(passed, c.schema(then))
	}
	if otherwise != nil {
		failed = c.meet(failed, c.schema(otherwise))
	}
	return append(passed, c.subtract(failed, c.schema(keyword), keyword)...)
}

// dependency keeps the values without a member, and those with it that have what it needs.
func (c *compiler) dependency(s set, needs *value) set {
	without := everything("")
	without[kindObject].shape = lacking(needs.name)
	names := []string{needs.name}
	if needs.kind == kindArray {
		names = append(names, needs.strings()...)
	}
	with := c.meet(s, set{{kind: kindObject, shape: requiring(names)}})
	if needs.kind != kindArray {
		with = c.meet(with, c.schema(needs))
	}
	return append(c.meet(s, without), with...)
}

// constants returns the set of some values, with the strings in one branch.
func constants(values ...*value) (s set) {
	var texts []string
	for _, v := range values {
		switch v.kind {
		case kindString:
			texts = append(texts, v.text)
		case kindNumber:
			s = append(s, branch{kind: v.kind, shape: exactNumber(v)})
		case kindArray:
			s = append(s, branch{kind: v.kind, shape: exactArray(v)})
		case kindObject:
			s = append(s, branch{kind: v.kind, shape: exactObject(v)})
		default:
			s = append(s, branch{kind: v.kind})
		}
	}
	if texts != nil {
		slices.Sort(texts)
		s = append(s, branch{kind: kindString, shape: &text{count: anyCount, listed: true, values: texts}})
	}
	return s
}

// The methods below read a keyword's value, and refuse one of the wrong type.

// all returns the items of an array or an object, and none of a keyword that is absent.
func (v *value) all(k kind) []*value {
	switch {
	case v == nil:
		return nil
	case v.kind != k && k == kindArray:
		v.refuse(grammar.ErrInvalid, "must be an array")
	case v.kind != k:
		v.refuse(grammar.ErrInvalid, "must be an object")
	}
	return v.items
}

func (v *value) string() string {
	if v.kind != kindString {
		v.refuse(grammar.ErrInvalid, "must be a string")
	}
	return v.text
}

func (v *value) strings() (texts []string) {
	for _, item := range v.all(kindArray) {
		texts = append(texts, item.string())
	}
	return texts
}

func (v *value) number() *big.Rat {
	const limit = 400
	if v.kind != kindNumber {
		v.refuse(grammar.ErrInvalid, "must be a number")
	}
	_, exponent, found := strings.Cut(strings.ToLower(v.text), "e")
	if n, err := strconv.Atoi(exponent); len(v.text) > limit || found && (err != nil || n < -limit || n > limit) {
		v.refuse(grammar.ErrTooLarge, "has over %d digits, or an exponent past that", limit)
	}
	r, _ := new(big.Rat).SetString(v.text)
	return r
}

// count returns absent for a keyword that is.
func (v *value) count(absent int) int {
	if v == nil {
		return absent
	}
	r := v.number()
	if !r.IsInt() || r.Sign() < 0 {
		v.refuse(grammar.ErrInvalid, "must be a whole number, 0 or more")
	}
	if r.Num().BitLen() > 31 {
		return grammar.Unlimited
	}
	return int(r.Num().Int64())
}

// counts reads a pair of keywords such as minLength and maxLength.
func (v *value) counts(least, most string) count {
	return count{v.get(least).count(0), v.get(most).count(grammar.Unlimited)}
}

// claims returns the claim of a keyword that holds a schema, unless it is absent or true.
func (v *value) claims() claims {
	if v == nil || v.kind == kindTrue || v.kind == kindObject && len(v.items) == 0 {
		return nil
	}
	return claims{{schema: v}}
}
