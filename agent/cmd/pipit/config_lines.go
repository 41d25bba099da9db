package main

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// A lineFinder walks a TOML text from its start to its end.
type lineFinder struct {
	text    []byte
	line    int
	counted uint32         // the offset that is on that line
	lines   map[string]int // where each path is first named
	tables  map[string]int // how many each array of tables has so far
}

// keyLines finds the line of each key of valid TOML, by a path such as route.0.max-age-s.
func keyLines(text []byte) map[string]int {
	var p unstable.Parser
	f, table := lineFinder{text: text, line: 1, lines: map[string]int{}, tables: map[string]int{}}, ""
	for p.Reset(text); p.NextExpression(); {
		if e := p.Expression(); e.Kind == unstable.KeyValue {
			f.pair(table, e)
		} else {
			table = f.key("", e)
		}
	}
	return f.lines
}

// key notes each part of a node's dotted key, and returns its whole path.
func (f *lineFinder) key(path string, node *unstable.Node) string {
	for parts := node.Key(); parts.Next(); {
		at := parts.Node().Raw.Offset
		f.line, f.counted = f.line+bytes.Count(f.text[f.counted:at], []byte("\n")), at
		path = f.note(path, flagName(string(parts.Node().Data)))
		if node.Kind == unstable.ArrayTable && parts.IsLast() {
			f.tables[path]++
		}
		if count := f.tables[path]; count > 0 {
			path = f.note(path, fmt.Sprint(count-1))
		}
	}
	return path
}

// note cuts paths short, or deep nesting would take quadratic memory.
func (f *lineFinder) note(path, name string) string {
	const longest = 256
	path = strings.TrimPrefix(path+"."+name, ".")
	if path = path[:min(len(path), longest+len(name))]; f.lines[path] == 0 {
		f.lines[path] = f.line
	}
	return path
}

func (f *lineFinder) pair(table string, node *unstable.Node) {
	path := f.key(table, node)
	if value := node.Value(); value.Kind == unstable.InlineTable {
		for members := value.Children(); members.Next(); {
			f.pair(path, members.Node())
		}
	}
}
