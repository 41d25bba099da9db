package http

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file writes Prometheus's text format. Its Go client would add 3 MiB to
// the memory of every agent, and a millisecond to the start of every command.

// The kinds of family.
const (
	counter   = "counter"
	gauge     = "gauge"
	histogram = "histogram"
)

// bounds are the upper ends of a histogram's buckets, in seconds.
var bounds = [...]float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600, math.MaxFloat64}

// A family is the series of one metric, by their labels as they are written.
type family struct {
	kind, name, help string
	series           map[string]*series
}

type series struct {
	value  float64            // of a histogram, the sum
	within [len(bounds)]int64 // observations up to each bound
}

func newFamily(kind, name, help string) family {
	return family{kind: kind, name: "pipit_" + name, help: help, series: map[string]*series{}}
}

// reading returns a gauge with one series.
func reading[T int | int64 | float64](name, help string, value T, labels ...string) family {
	f := newFamily(gauge, name, help)
	f.add(float64(value), labels...)
	return f
}

// add takes the labels' names and values in turn. The values are printable ASCII, which Go quotes as Prometheus does.
func (f family) add(value float64, labels ...string) *series {
	var pairs []string
	for pair := range slices.Chunk(labels, 2) {
		pairs = append(pairs, pair[0]+"="+strconv.Quote(pair[1]))
	}
	key := strings.Join(pairs, ",")
	if f.series[key] == nil {
		f.series[key] = &series{}
	}
	f.series[key].value += value
	return f.series[key]
}

// observe needs at least one label.
func (f family) observe(d time.Duration, labels ...string) {
	s := f.add(d.Seconds(), labels...)
	for i, bound := range bounds {
		if d.Seconds() <= bound {
			s.within[i]++
		}
	}
}

func expose(text []byte, families ...family) []byte {
	for _, f := range families {
		text = fmt.Appendf(text, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", f.name, f.help, f.kind)
		for _, labels := range slices.Sorted(maps.Keys(f.series)) {
			if s := f.series[labels]; f.kind == histogram {
				text = s.appendBuckets(text, f.name, labels)
			} else {
				text = appendSample(text, f.name, labels, s.value)
			}
		}
	}
	return text
}

func (s *series) appendBuckets(text []byte, name, labels string) []byte {
	last := len(bounds) - 1
	for i, bound := range bounds[:last] {
		text = appendSample(text, name+"_bucket", fmt.Sprintf(`%s,le="%g"`, labels, bound), float64(s.within[i]))
	}
	text = appendSample(text, name+"_bucket", labels+`,le="+Inf"`, float64(s.within[last]))
	text = appendSample(text, name+"_sum", labels, s.value)
	return appendSample(text, name+"_count", labels, float64(s.within[last]))
}

func appendSample(text []byte, name, labels string, value float64) []byte {
	if labels != "" {
		name += "{" + labels + "}"
	}
	return fmt.Appendf(text, "%s %s\n", name, strconv.FormatFloat(value, 'f', -1, 64))
}
