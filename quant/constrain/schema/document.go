package schema

import (
	"net/url"
	"strconv"
	"strings"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// A document resolves references within one schema.
type document struct {
	idKeyword string
	refAlone  bool // the siblings of $ref have no effect
	itemsAll  bool // items holds of the prefixItems too, which the draft does not know
	bases     map[*value]*url.URL
	named     map[string]*value // by address, with the anchor if there is one
}

func newDocument(root *value) *document {
	d := &document{idKeyword: "$id", bases: map[*value]*url.URL{}, named: map[string]*value{}}
	switch _, draft, _ := strings.Cut(root.getString("$schema"), "json-schema.org/draft-0"); {
	case draft == "":
	case draft < "4":
		root.get("$schema").refuse(grammar.ErrUnsupported, "names a draft before 4")
	case draft < "6":
		d.idKeyword, d.refAlone = "id", true
	default:
		d.refAlone = true
	}
	d.itemsAll = d.refAlone || strings.Contains(root.getString("$schema"), "/2019-09/")
	base := &url.URL{Scheme: "schema", Path: "/"}
	d.bases[root], d.named[base.String()] = base, root
	d.index(root, base)
	return d
}

// index notes the identifiers and anchors at and below a schema or a list of them.
func (d *document) index(v *value, base *url.URL) {
	base = d.identify(v, base)
	for _, item := range v.items {
		switch item.name {
		case "enum", "const", "default", "examples":
		case "properties", "patternProperties", "definitions", "$defs", "dependencies", "dependentSchemas":
			for _, schema := range item.items {
				d.index(schema, base)
			}
		default:
			d.index(item, base)
		}
	}
}

// identify returns the base address within a schema.
func (d *document) identify(v *value, base *url.URL) *url.URL {
	const maxAddress = 1 << 10 // each may be as long as all those around it together
	if id := v.getString(d.idKeyword); id != "" && (!d.refAlone || v.get("$ref") == nil || v.parent == nil) {
		if address, err := base.Parse(id); err == nil {
			if len(address.String()) > maxAddress {
				v.get(d.idKeyword).refuse(grammar.ErrTooLarge, "makes an address of over %d bytes", maxAddress)
			}
			base = withFragment(address, "")
			d.bases[v] = base
			d.name(address, v)
			d.name(base, v)
		}
	}
	for _, keyword := range []string{"$anchor", "$dynamicAnchor"} {
		if anchor := v.getString(keyword); anchor != "" {
			d.name(withFragment(base, anchor), v)
		}
	}
	return base
}

func (d *document) name(address *url.URL, v *value) {
	if key := address.String(); d.named[key] == nil {
		d.named[key] = v
	}
}

func withFragment(address *url.URL, fragment string) *url.URL {
	other := *address
	other.Fragment, other.RawFragment = fragment, ""
	return &other
}

// resolve returns the schema that a $ref names.
func (d *document) resolve(ref *value) *value {
	scope := ref
	for d.bases[scope] == nil {
		scope = scope.parent
	}
	address, err := d.bases[scope].Parse(ref.string())
	if err != nil {
		ref.refuse(grammar.ErrInvalid, "is not a URI")
	}
	target := d.named[withFragment(address, "").String()]
	if target == nil {
		ref.refuse(grammar.ErrUnsupported, "names %.200q, and nothing is fetched; copy that schema into $defs", ref.text)
	}
	if pointer, ok := strings.CutPrefix(address.Fragment, "/"); ok {
		target = follow(target, pointer)
	} else {
		target = d.named[withFragment(address, address.Fragment).String()]
	}
	if target == nil {
		ref.refuse(grammar.ErrInvalid, "names %.200q, which is not in the schema", ref.text)
	}
	return target
}

// follow takes a JSON pointer without its first slash.
func follow(v *value, pointer string) *value {
	for step := range strings.SplitSeq(pointer, "/") {
		if i, err := strconv.Atoi(step); err == nil && v.kind == kindArray && i >= 0 && i < len(v.items) {
			v = v.items[i]
		} else if v = v.get(strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")); v == nil {
			return nil
		}
	}
	return v
}
