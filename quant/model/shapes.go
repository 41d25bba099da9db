package model

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pipit/pipit/quant/checkpoint"
)

// shapes lists the tensors that a network must and may have, with their shapes in GGUF order.
type shapes struct {
	of     map[string][]int
	needed []string
}

func newShapes() *shapes { return &shapes{of: map[string][]int{}} }

func (s *shapes) allow(name string, shape ...int) { s.of[name] = shape }

func (s *shapes) need(name string, shape ...int) {
	s.allow(name, shape...)
	s.needed = append(s.needed, name)
}

func (s *shapes) allowIf(wanted bool, name string, shape ...int) {
	if wanted {
		s.allow(name, shape...)
	}
}

func (s *shapes) needIf(wanted bool, name string, shape ...int) {
	if wanted {
		s.need(name, shape...)
	}
}

// linear lists a matrix that may have a bias.
func (s *shapes) linear(name string, cols, rows int) {
	s.need(name+".weight", cols, rows)
	s.allow(name+".bias", rows)
}

func (s *shapes) layerNorm(name string, width int) {
	s.need(name+".weight", width)
	s.need(name+".bias", width)
}

// check compares a checkpoint's tensors with the list, but for those that are foreign, which may be nil.
func (s *shapes) check(in *checkpoint.Checkpoint, foreign func(name string) bool) error {
	for _, name := range slices.Sorted(slices.Values(s.needed)) {
		if in.Tensor(name) == nil {
			return fmt.Errorf("tensor %s is missing", name)
		}
	}
	for _, t := range in.Tensors {
		switch want := s.of[t.Name]; {
		case foreign != nil && foreign(t.Name):
		case want == nil:
			architecture, _ := in.Meta.String("general.architecture")
			layers, _ := in.Meta.Int(architecture + ".block_count")
			return fmt.Errorf("tensor %q is not supported in a %s model of %d layers", t.Name, architecture, layers)
		case !slices.Equal(t.Shape, want):
			return fmt.Errorf("tensor %s has shape %v, and the metadata calls for %v", t.Name, t.Shape, want)
		}
	}
	return nil
}

// belongsToEncoder recognizes the vision and audio tensors that some files bundle. Text does not use them.
func belongsToEncoder(name string) bool {
	group, _, _ := strings.Cut(name, ".")
	return group == "v" || group == "a" || group == "mm" || strings.HasPrefix(name, "model.vision_tower.") // the last in Ollama's Gemma 4
}
