package route

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/pipit/pipit/agent/fill"
	"github.com/pipit/pipit/agent/mqtt"
)

const (
	maxTopic = 1024
	unknown  = "\x00" // in a topic, stands for any part of a level
)

func (r *Route) prepareTopics() error {
	r.output = fill.Parse(r.ToTopic)
	r.fields = append(r.fields, r.output.Fields()...)
	switch {
	case !validFilter(r.FromTopic):
		return faultAt("from_topic", `"from_topic" must be a filter such as sensors/+/temperature: + and # are whole levels, # comes last, and it is not shared`)
	case !printable(r.ToTopic) || strings.ContainsAny(r.ToTopic, "+#"):
		return faultAt("to_topic", `"to_topic" must have no +, # or control character, and up to %d bytes; {{topic.2}} is the input's second level`, maxTopic)
	case slices.Contains(r.output.Fields(), topicField):
		return faultAt("to_topic", `a field adds no levels to "to_topic"; in place of {{topic}}, name each level, as in {{topic.2}}`)
	}
	return r.checkFields("to_topic", r.output)
}

func printable(topic string) bool {
	return len(topic) <= maxTopic && !strings.ContainsFunc(topic, unicode.IsControl)
}

func validFilter(filter string) bool {
	levels := strings.Split(filter, "/")
	for i, l := range levels {
		if strings.ContainsAny(l, "+#") && l != "+" && (l != "#" || i < len(levels)-1) {
			return false
		}
	}
	return printable(filter) && levels[0] != "$share"
}

// matches tells whether a filter covers a topic, or may once its unknown parts are known.
func matches(filter, topic string) bool {
	wanted, levels := strings.Split(filter, "/"), strings.Split(topic, "/")
	for i, w := range wanted {
		if w == "#" {
			return true
		}
		if i == len(levels) || w != "+" && !mayBe(levels[i], w) {
			return false
		}
	}
	return len(wanted) == len(levels)
}

func mayBe(level, literal string) bool {
	start, _, open := strings.Cut(level, unknown)
	if !open {
		return level == literal
	}
	return strings.HasPrefix(literal, start) && strings.HasSuffix(literal, level[strings.LastIndex(level, unknown)+1:])
}

// shape returns the output topic, with blank for each field that the filter does not fix.
func (r *Route) shape(blank string) string {
	return r.output.Fill(func(name string) string { return cmp.Or(strings.Trim(level(r.FromTopic, name), "+#"), blank) })
}

// findLoop returns routes of which each may feed the next, and the last the first.
// A port is no link in that: a board stands between its output and its input.
func findLoop(routes []*Route) []*Route {
	cleared := map[*Route]bool{}
	var follow func(path []*Route, r *Route) []*Route
	follow = func(path []*Route, r *Route) []*Route {
		if at := slices.Index(path, r); at >= 0 {
			return path[at:]
		}
		for _, next := range routes {
			if !cleared[r] && r.feeds(next) {
				if loop := follow(append(path, r), next); loop != nil {
					return loop
				}
			}
		}
		cleared[r] = true
		return nil
	}
	for _, r := range routes {
		if loop := follow(nil, r); loop != nil {
			return loop
		}
	}
	return nil
}

func (r *Route) feeds(next *Route) bool {
	return r.ToTopic != "" && next.FromTopic != "" && matches(next.FromTopic, r.shape(unknown))
}

func loopError(loop []*Route) error {
	var steps []string
	for i, r := range loop {
		next := loop[(i+1)%len(loop)]
		steps = append(steps, fmt.Sprintf("%q publishes to %s, which %q reads as %s", r.Name, r.ToTopic, next.Name, next.FromTopic))
	}
	return fmt.Errorf("route %q would feed itself: %s; change a topic", loop[0].Name, strings.Join(steps, ", and "))
}

// CheckTopics reports a route that would use the agent's own topics.
func (r *Route) CheckTopics(own mqtt.Topics) error {
	switch {
	case r.FromTopic != "" && matches(r.FromTopic, own.State()):
		return fmt.Errorf(`route %q would feed itself: %s covers %s, which each job changes; narrow "from_topic"`, r.Name, r.FromTopic, own.State())
	case reserved(own, r.shape("?")):
		return fmt.Errorf(`route %q: %s is one of pipit's own topics; change "to_topic"`, r.Name, r.ToTopic)
	}
	return nil
}

func reserved(own mqtt.Topics, topic string) bool {
	return slices.ContainsFunc(own.Reserved(), func(filter string) bool { return matches(filter, topic) })
}

// topic returns the output topic for an input, or "" for a port.
func (r *Route) topic(v values, own mqtt.Topics) (string, error) {
	safe := map[string]string{}
	for _, name := range r.output.Fields() {
		text := v.text(name)
		if text == "" || len(text) > maxTopic {
			return "", fmt.Errorf("{{%s}} is empty, or too long for a topic", name)
		}
		if levelNumber(name) == 0 { // a level is safe as it is
			text = escape(text)
		}
		safe[name] = text
	}
	topic := r.output.Fill(func(name string) string { return safe[name] })
	if !printable(topic) || reserved(own, topic) || strings.HasPrefix(topic, "$") && r.ToTopic[0] != '$' {
		return "", fmt.Errorf("the input would send the answer to %.80q, which is too long, or belongs to pipit or the broker", topic)
	}
	return topic, nil
}

// escape percent-encodes all but letters, digits and -_.:, so that a text stays within one level on any broker.
func escape(text string) string {
	var out strings.Builder
	for _, c := range text {
		if unicode.IsLetter(c) || unicode.IsDigit(c) || strings.ContainsRune("-_.:", c) {
			out.WriteRune(c)
			continue
		}
		for _, b := range []byte(string(c)) {
			fmt.Fprintf(&out, "%%%02X", b)
		}
	}
	return out.String()
}
