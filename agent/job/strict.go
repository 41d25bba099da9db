package job

import "encoding/json"

// DecodeObject fills the struct that into points to from valid JSON, as strictly
// as Parse fills a Request. Messages call the object by its name.
func DecodeObject(text []byte, name string, into any) error {
	o, err := readObject(text, name)
	if err != nil {
		return err
	}
	return o.decode(into)
}

// Members returns those of an object in valid JSON, which may have none twice.
func Members(text []byte, name string) (map[string]json.RawMessage, error) {
	o, err := readObject(text, name)
	all := map[string]json.RawMessage{}
	for _, m := range o.members {
		all[m.name] = m.value
	}
	return all, err
}
