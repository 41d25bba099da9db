package main

import (
	"fmt"
	"slices"
	"strings"
)

// kernel is one function to generate.
type kernel struct {
	name      string
	signature signature
	variants  []func(kit) // descriptions with the same result, the fastest first
}

// signature lists a kernel's parameters by type, in this order, each as names split by spaces.
type signature struct {
	pointers, integers, floats, masks string
	result                            bool // a float32
}

func (s signature) wide() []string   { return strings.Fields(s.pointers + " " + s.integers) }
func (s signature) narrow() []string { return strings.Fields(s.floats + " " + s.masks) }

func (s signature) isPointer(name string) bool {
	return slices.Contains(strings.Fields(s.pointers), name)
}

func (s signature) isFloat(name string) bool { return slices.Contains(strings.Fields(s.floats), name) }

// slot is the assembler's name for a parameter, or for the result "ret", on a 64-bit machine.
func (s signature) slot(name string) string {
	offset := s.size() - 4
	if i := slices.Index(s.wide(), name); i >= 0 {
		offset = 8 * i
	} else if i := slices.Index(s.narrow(), name); i >= 0 {
		offset = 8*len(s.wide()) + 4*i
	} else if name != "ret" {
		panic("no parameter " + name)
	}
	return fmt.Sprintf("%s+%d(FP)", name, offset)
}

// size is the number of bytes in the argument frame.
func (s signature) size() int {
	size := 8*len(s.wide()) + 4*len(s.narrow())
	if s.result {
		return (size+7)&^7 + 4
	}
	return size
}

// String gives the Go form.
func (s signature) String() string {
	var groups []string
	for _, g := range [][2]string{
		{s.pointers, "unsafe.Pointer"}, {s.integers, "int"}, {s.floats, "float32"}, {s.masks, "uint32"},
	} {
		if g[0] != "" {
			groups = append(groups, strings.Join(strings.Fields(g[0]), ", ")+" "+g[1])
		}
	}
	text := "(" + strings.Join(groups, ", ") + ")"
	if s.result {
		text += " float32"
	}
	return text
}
