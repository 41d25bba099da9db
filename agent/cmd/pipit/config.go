package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/alecthomas/kong"
	"github.com/pelletier/go-toml/v2"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/agent/route"
)

const maxConfigBytes = 1 << 20

// A configFile is a TOML file of settings.
type configFile struct {
	path   string
	values map[string]string // by flag name, as they would be given to the flag
	lines  map[string]int    // likewise, and by the dotted path of a route's key
	routes []*route.Route
}

func readConfig(path string, known []string) (configFile, error) {
	f := configFile{path: path, values: map[string]string{}}
	text, err := readText(path, maxConfigBytes)
	if err != nil {
		return f, err
	}
	var table map[string]any
	if err := decodeTOML(text, &table); err != nil {
		return f, fmt.Errorf("%s: %w", path, err)
	}
	f.lines = keyLines(text)
	routes, routed := table[routeKey]
	delete(table, routeKey)
	byLine := func(a, b string) int { return cmp.Compare(f.lines[flagName(a)], f.lines[flagName(b)]) }
	for _, key := range slices.SortedFunc(maps.Keys(table), byLine) {
		if err := f.set(key, table[key], known); err != nil {
			return f, fmt.Errorf("%s: %w", f.place(flagName(key)), err)
		}
	}
	if routed {
		err = f.setRoutes(routes)
	}
	return f, err
}

func (f configFile) place(name string) string {
	return fmt.Sprintf("%s: line %d", f.path, f.lines[name])
}

func (f configFile) set(key string, value any, known []string) error {
	name := flagName(key)
	_, twice := f.values[name]
	_, section := value.(map[string]any)
	text, ok := flagText(value)
	switch {
	case twice:
		return fmt.Errorf("%q is set twice", key)
	case section:
		return fmt.Errorf("settings have no sections; remove [%s]", key)
	case !slices.Contains(known, name):
		return fmt.Errorf("unknown setting %q; the nearest known one is %q", key, keyName(job.Nearest(strings.ToLower(name), append(known, routeKey))))
	case !ok:
		return fmt.Errorf("%q must be a quoted text, a whole number, true, false or a list of texts", key)
	}
	f.values[name] = text
	return nil
}

func flagName(key string) string { return strings.ReplaceAll(key, "_", "-") }
func keyName(flag string) string { return strings.ReplaceAll(flag, "-", "_") }

func decodeTOML(text []byte, value any) error {
	if !utf8.Valid(text) || bytes.Contains(text, []byte{0}) {
		return errors.New("the file is not UTF-8; save it as UTF-8")
	}
	err := toml.Unmarshal(text, value)
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		row, column := syntax.Position()
		if c := runeAt(text, row, column); c >= utf8.RuneSelf && c != utf8.RuneError { // the parser would name its first byte
			return fmt.Errorf("line %d: %U %[2]q cannot stand there; type plain spaces and straight quotes", row, c)
		}
		return fmt.Errorf(`line %d: %w; settings look like device = "door"`, row, err)
	}
	return err
}

// runeAt takes a line and a byte in it, both from 1.
func runeAt(text []byte, row, column int) rune {
	for range row - 1 {
		_, text, _ = bytes.Cut(text, []byte("\n"))
	}
	c, _ := utf8.DecodeRune(text[min(max(column-1, 0), len(text)):])
	return c
}

// flagText returns a TOML value as it would be given to a flag.
func flagText(value any) (text string, ok bool) {
	switch value := value.(type) {
	case string, int64, bool:
		return fmt.Sprint(value), true
	case []any:
		texts := make([]string, len(value))
		for i, item := range value {
			if texts[i], ok = item.(string); !ok {
				return "", false
			}
		}
		return kong.JoinEscaped(texts, ','), true
	}
	return "", false
}
