package schema

import (
	"slices"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// object is the shape of objects.
type object struct {
	count
	members      []member
	rules        []*rule
	names        claims
	listed, open bool // "properties" is stated; "additionalProperties" is
}

// A member is a name that the schema mentions.
type member struct {
	name               string
	declared, required bool // declared by "properties", which gives it a place
	claims             claims
}

// A rule is a claim on the members whose names match a pattern, or else on those that a schema
// neither declares nor matches.
type rule struct {
	claim    claim
	keyword  string
	pattern  *grammar.Expr
	declared map[string]*value
	patterns []*grammar.Expr
}

func (r *rule) applies(declared bool, matches func(*grammar.Expr) bool) bool {
	if r.pattern != nil {
		return matches(r.pattern)
	}
	return !declared && !slices.ContainsFunc(r.patterns, matches)
}

func (r *rule) appliesTo(c *compiler, name string) bool {
	c.spend(1)
	return r.applies(r.declared[name] != nil, func(e *grammar.Expr) bool { return c.matches(e, name) })
}

func (c *compiler) readObject(v *value) shape {
	o := &object{count: v.counts("minProperties", "maxProperties"), names: v.get("propertyNames").claims(), rules: c.readRules(v)}
	o.listed, o.open = v.get("properties") != nil, v.get("additionalProperties") != nil
	for _, property := range v.get("properties").all(kindObject) {
		o.members = append(o.members, member{name: property.name, declared: true, claims: property.claims()})
	}
	if keyword := v.get("required"); keyword != nil {
		return o.meet(requiring(keyword.strings()))
	}
	if !o.listed && !o.open && o.count == anyCount && len(o.members)+len(o.rules)+len(o.names) == 0 {
		return nil
	}
	return o
}

func (c *compiler) readRules(v *value) (rules []*rule) {
	others := &rule{keyword: "additionalProperties"}
	for _, property := range v.get("patternProperties").all(kindObject) {
		pattern := c.pattern(property.parent, property.name)
		others.patterns = append(others.patterns, pattern)
		for _, one := range property.claims() {
			rules = append(rules, &rule{claim: one, keyword: property.parent.name, pattern: pattern})
		}
	}
	if properties := v.get("properties"); properties != nil {
		others.declared = properties.fields
	}
	for _, others.claim = range v.get(others.keyword).claims() {
		rules = append(rules, others)
	}
	return rules
}

func exactObject(v *value) *object {
	o := &object{count: anyCount, rules: []*rule{{claim: never, keyword: "const", declared: v.fields}}}
	for _, item := range v.items {
		o.members = append(o.members, member{name: item.name, declared: true, required: true, claims: claims{{schema: item, literal: true}}})
	}
	return o
}

func requiring(names []string) *object {
	o, seen := &object{count: anyCount}, map[string]bool{}
	for _, name := range names {
		if !seen[name] {
			o.members, seen[name] = append(o.members, member{name: name, required: true}), true
		}
	}
	return o
}

func lacking(name string) *object {
	return &object{count: anyCount, members: []member{{name: name, claims: claims{never}}}}
}

// failing is the objects with a member of which a claim does not hold.
func failing(name string, one claim) *object {
	return &object{count: anyCount, members: []member{{name: name, required: true, claims: claims{one.not()}}}}
}

// meet keeps declared members in the order of their first declaration, before all others.
func (o *object) meet(other shape) shape {
	p := other.(*object)
	both := &object{count: o.count.meet(p.count), rules: joined(o.rules, p.rules), names: o.names.and(p.names...)}
	both.listed, both.open = o.listed || p.listed, o.open || p.open
	all, places := slices.Concat(o.members, p.members), map[string]int{}
	for _, declared := range []bool{true, false} {
		for _, m := range all {
			if _, placed := places[m.name]; !placed && m.declared == declared {
				places[m.name], both.members = len(both.members), append(both.members, member{name: m.name, declared: declared})
			}
		}
	}
	for _, m := range all {
		merged := &both.members[places[m.name]]
		merged.required, merged.claims = merged.required || m.required, merged.claims.and(m.claims...)
	}
	return both
}

// claimsOn returns a member's own claims and those of the rules.
func (o *object) claimsOn(c *compiler, m member) claims {
	all := m.claims
	for _, r := range o.rules {
		if r.appliesTo(c, m.name) {
			all = all.and(r.claim)
		}
	}
	return all
}

func (o *object) empty(c *compiler) bool {
	c.spend(itemCost * len(o.members))
	required := 0
	for _, m := range o.members {
		if m.required {
			if required++; c.impossible(o.claimsOn(c, m)) {
				return true
			}
		}
	}
	return o.none() || required > o.most
}

// missing returns the ways to fail a member. Each passes the earlier members that from requires,
// which keeps the ways apart: only one of them can then overlap the next schema of a oneOf.
func (o *object) missing(c *compiler, from *object) (parts []shape) {
	passed := &object{count: anyCount}
	for _, m := range o.members {
		c.spend(len(from.members) + itemCost*len(passed.members))
		if m.required {
			parts = append(parts, passed.meet(lacking(m.name)))
		}
		for _, one := range m.claims {
			parts = append(parts, passed.meet(failing(m.name, one)))
		}
		if slices.ContainsFunc(from.members, func(f member) bool { return f.required && f.name == m.name }) {
			passed.members = append(passed.members, member{name: m.name, claims: m.claims})
		}
	}
	return parts
}

func (o *object) outside(c *compiler, from shape) (parts []shape, keyword string) {
	for _, n := range o.others() {
		parts = append(parts, &object{count: n})
	}
	parts = append(parts, o.missing(c, from.(*object))...)
	for _, r := range o.rules { // only members with known names can be made to break a rule
		keyword = r.keyword
		for _, m := range from.meet(o).(*object).members {
			if r.appliesTo(c, m.name) {
				parts = append(parts, failing(m.name, r.claim))
			}
		}
	}
	if o.names != nil {
		keyword = "propertyNames"
	}
	return parts, keyword
}
