package http

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/pipit/pipit/agent/job"
)

// settings are a job's fields, for job.Parse to read and check.
type settings map[string]json.RawMessage

// set leaves out a field that was not given.
func (s settings) set(name string, value json.RawMessage) {
	if value != nil {
		s[name] = value
	}
}

// copy takes a field that a job has too, unless it has a value that clients send for "none".
func (s settings) copy(f *form, name string, none ...string) {
	if value := f.raw(name); len(none) == 0 || !isAny(value, none...) {
		s.set(name, value)
	}
}

// parse returns the job, with an id. It joins the fields itself, since
// encoding/json would scan megabytes of them again, and copy them several times.
func (s settings) parse(f *form, idPrefix string) (job.Request, error) {
	if err := f.finish(); err != nil {
		return job.Request{}, err
	}
	pieces := [][]byte{[]byte(`{"id":"` + newID(idPrefix) + `"`)}
	for _, name := range slices.Sorted(maps.Keys(s)) {
		pieces = append(pieces, []byte(`,"`+name+`":`), s[name])
	}
	return job.Parse(slices.Concat(append(pieces, []byte("}"))...))
}

// A generation is a chat or a completion.
type generation struct {
	job.Request
	withUsage bool // at the end of a stream
}

// generate reads the fields that chats and completions share.
func (s settings) generate(f *form, idPrefix string) (g generation, err error) {
	s.sampling(f)
	for _, name := range []string{"model", "stream", "priority", "timeout_s", "ignore_eos", "draft", "response_format", "constraint"} {
		s.copy(f, name)
	}
	s.copy(f, "stop", `""`, "[]")
	f.only("n", "1")
	f.only("logit_bias", "{}")
	f.ignore("user", "metadata", "store", "service_tier", "safety_identifier", "prediction",
		"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "cache_prompt", "keep_alive")
	var options struct {
		IncludeUsage bool `json:"include_usage"`
	}
	f.get("stream_options", "an object", &options)
	g.Request, err = s.parse(f, idPrefix)
	g.withUsage = options.IncludeUsage
	return g, err
}

func (s settings) sampling(f *form) {
	for _, name := range []string{"temperature", "top_p", "min_p", "presence_penalty", "frequency_penalty", "repeat_penalty"} {
		s.copy(f, name)
	}
	s.set("repeat_penalty", f.raw("repetition_penalty"))
	s.copy(f, "top_k", "-1")
	s.copy(f, "max_tokens", "-1")
	s.set("max_tokens", f.raw("max_completion_tokens"))
	s["seed"] = job.Encode(rand.Uint64N(1 << 53)) // JSON readers keep 53 bits
	seed := f.raw("seed")
	if n, err := strconv.ParseInt(string(seed), 10, 64); err != nil {
		s.set("seed", seed)
	} else if n != -1 { // which other servers take for "any"
		s["seed"] = job.Encode(uint64(n))
	}
}
