package main

import (
	"encoding/json"
	"encoding/xml"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// batchedTable is as llama-batched-bench prints it.
const batchedTable = `
main: n_kv_max = 1024, n_batch = 2048, n_ubatch = 512, flash_attn = 1

|    PP |     TG |    B |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |      T s |    S t/s |
|-------|--------|------|--------|----------|----------|----------|----------|----------|----------|
|     1 |      2 |    4 |     12 |    0.042 |    94.19 |    0.080 |    99.52 |    0.123 |    97.68 |
`

// programs stand in for the engines. Each notes its call, and answers only the flags it should get.
var programs = map[string]string{
	"pipit": `case "$*" in
		*"--prompt 512 --gen 0 --depth 0 --streams 1"*) echo '{"prompt_tps": 300, "read_gbps": 30}';;
		*"--prompt 0 --gen 16 --depth 4096"*|*"--streams 4"*) echo '{"gen_tps": 60, "read_gbps": 28}';; esac`,
	"up/llama-bench": `case "$*" in
		*"-fa 0"*"-p 512 -n 0") echo '[{"samples_ts": [150, 10, 151]}]';;
		*q8_0*) echo no such cache >&2; exit 1;;
		*"-p 512 -n 0"|*"-p 0 -n 16 -d 4096"|*"-d 1024") echo '[{"samples_ts": [20]}]';; esac`,
	"up/llama-batched-bench": `case "$*" in *"-ntg 16 -npl 4") echo '` + batchedTable + `';; esac`,
	"ik/llama-bench": `case "$*" in
		--help) echo '-rtr, --run-time-repack <0|1>';;
		*"-rtr 1 -ctk q8_0"*"-p 0 -n 0 -gp 4096,16"|*q8_0*"-gp 1024,16") echo '[{"samples_ts": [40]}]';;
		*"-rtr 1"*) echo '[{"samples_ts": [25]}]';; esac`,
}

func setUp(t *testing.T) options {
	log.SetOutput(io.Discard)
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("CALLS", filepath.Join(dir, "calls"))
	for name, script := range programs {
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		must(t, os.WriteFile(name, []byte("#!/bin/sh\necho "+name+` >>"$CALLS"`+"\n"+script+"\n"), 0o755))
	}
	must(t, os.WriteFile("a <b>.gguf", nil, 0o644))
	return options{
		pipit: "./pipit", peers: []string{"up=up/llama-bench", "ik=ik/llama-bench"}, models: []string{"a <b>.gguf"},
		rows: "prompt", rounds: 2, repeats: 1, threads: 2, gen: 16,
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func TestReport(t *testing.T) {
	o := setUp(t)
	o.rows, o.json, o.svg = "prompt,deep-decode,streams", "out.json", "out.svg"
	var out strings.Builder
	if err := run(t.Context(), o, &out); err == nil || !strings.Contains(err.Error(), "ik/llama-batched-bench") {
		t.Errorf("the missing program is not reported: %v", err)
	}
	const want = `| Model | Work | pipit | up | × up | ik | × ik | Read GB/s |
|---|---|--:|--:|--:|--:|--:|--:|
| a <b> | Prompt 512 | 300.0 | 150.0 | 2.00 | 25.0 | 12.00 | 30.0 |
| a <b> | Decode at depth 4,096 | 60.0 | 20.0 | 3.00 | 40.0 | 1.50 | 28.0 |
| a <b> | Four streams, in total | 60.0 | 99.5 | 0.60 | n/a | n/a | 28.0 |
`
	if !strings.HasSuffix(out.String(), want) {
		t.Errorf("got\n%swant\n%s", out.String(), want)
	}
	var saved report
	must(t, json.Unmarshal(read(t, o.json), &saved))
	if c := saved.Lines[0].Cells[1]; c.Setting != "-fa 0" || len(c.Samples) != o.rounds {
		t.Errorf("the JSON has %+v", c)
	}
	var chart struct {
		Rects []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	must(t, xml.Unmarshal(read(t, o.svg), &chart))
	if len(chart.Rects) != 10 || chart.Rects[1].Width != "440" || chart.Rects[2].Width != "220" {
		t.Errorf("the chart has %v", chart.Rects)
	}
}

func TestSearchesOnceThenTakesTurns(t *testing.T) {
	must(t, run(t.Context(), setUp(t), io.Discard))
	const up, ik = "up/llama-bench", "ik/llama-bench"
	want := []string{up, ik /* --help */, up, up /* the search */, "pipit", up, ik, "pipit", up, ik}
	if got := strings.Fields(string(read(t, "calls"))); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestBadOptions(t *testing.T) {
	good := setUp(t)
	for cause, spoil := range map[string]func(*options){
		"NAME=PATH":    func(o *options) { o.peers = []string{"up/llama-bench"} },
		"no row":       func(o *options) { o.rows = "prompt,fast" },
		"at least 1":   func(o *options) { o.rounds = 0 },
		"missing.gguf": func(o *options) { o.models = []string{"missing.gguf"} },
		"./absent":     func(o *options) { o.pipit = "./absent" },
	} {
		o := good
		spoil(&o)
		if err := run(t.Context(), o, io.Discard); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%v does not say %q", err, cause)
		}
	}
}

func FuzzParseBatched(f *testing.F) {
	f.Add(batchedTable)
	f.Add("| S_TG t/s |\n\n|")
	f.Fuzz(func(t *testing.T, out string) {
		if got, err := parseBatched(out); err == nil && !strings.Contains(out, "\n") {
			t.Errorf("read %g from a table with no body", got.tps)
		}
	})
}
