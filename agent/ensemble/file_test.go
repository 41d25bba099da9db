package ensemble

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/job"
)

var plainFile = fileOf("q", "a", chat("q", "a"))

func changed(old, text string) string { return strings.Replace(plainFile, old, text, 1) }

func withSettings(settings string) string {
	return changed(`"settings":{}`, `"settings":{`+settings+`}`)
}

// faults holds a file, and then what its refusal must mention.
var faults = [][]string{
	{fileOf("q", "a"), "no steps"},
	{`{}`, "no steps"},
	{fileOf("q", "a", chat("q", "a"), filled("{{q}}", "a")), `"a" has two producers, step 1 ("chat") and step 2`},
	{fileOf("q", "a", chat("q", "a"), chat("a", "q")), "two producers, the ensemble's input and step 2"},
	{fileOf("query", "a", chat("qery", "a")), "step 1", `"qery", which has no producer`, `nearest is "query"`},
	{fileOf("q", "a b", chat("q", "a")), `output "b" has no producer`},
	{fileOf("q", "a", chat("q", "a"), chat("c", "b"), chat("b", "c")), "cycle", `step 2 ("chat"), step 3`},
	{fileOf("q", "a", filled("{{q}}{{a}}", "a")), "cycle", "step 1"},
	{fileOf("q", "a", stepOf("loop", "q=q", "a=a", "")), `step 1 ("loop"): step 1 ("top")`, "cycle"},
	{fileOf("q r", "a", chat("q", "a")), `input "r" is unused`},
	{fileOf("q", "a", chat("q", "a"), chat("q", "b")), "step 2", `"b" is unused`},
	{fileOf("q", "a", chat("q", "a"), stepOf("chat", "prompt=q", "", "")), "step 2", "unused"},
	{fileOf("q", "a", stepOf("chat", "promt=q", "text=a", "")), "step 1", `nearest is "prompt"`},
	{fileOf("q", "a", stepOf("chat", "prompt=q", "txt=a", "")), "step 1", `nearest is "text"`},
	{fileOf("q", "a", stepOf("chat", "system=q", "text=a", "")), "step 1", `required input "prompt"`},
	{fileOf("q", "a", stepOf(templateName, "q=q", "text=a", `"template":"{{q}} {{r}}"`)), "step 1", `required input "r"`},
	{fileOf("q", "a", stepOf("builtin:templat", "q=q", "text=a", "")), "step 1", templateName},
	{fileOf("q:image", "a", chat("q", "a")), "step 1", `takes text, but "q" is image`},
	{fileOf("q:audio", "a", filled("{{q}}", "a")), "step 1", "is audio"},
	{fileOf("q", "a:number", chat("q", "a")), "step 1", "gives text"},
	{fileOf("q", "v:number:[4]", stepOf("embed", "text=q", "embedding=v", "")), "step 1", "dims [4]", "dims [3]"},
	{fileOf("q", "v:number", stepOf("embed", "text=q", "embedding=v", "")), "step 1", "dims [3]"},
	{fileOf("q:text:[2]", "a", chat("q", "a")), "input 1", "dims"},
	{fileOf("q:string", "a", chat("q", "a")), "input 1", "data_type"},
	{fileOf("q q", "a", chat("q", "a")), "input 2", "twice"},
	{fileOf("q", "a", words("q", "w"), lines("q", "l"), filled("{{w}}{{l}}", "a")), "step 3", "two different streams", "step 1", "step 2"},
	{fileOf("q", "a", stepOf("chat", "prompt=q", "chunk=c text=t", ""), filled("{{c}}{{t}}", "a")), "wait for each other", "step 1", "step 2"},
	{
		fileOf("q", "a b", stepOf("chat", "prompt=q", "chunk=c text=t", ""), stepOf("chat", "prompt=q", "chunk=d text=u", ""), filled("{{c}}{{u}}", "a"), filled("{{d}}{{t}}", "b")),
		"wait for each other", "step 3", "step 4",
	},
	{fileOf("q", "a:json", stepOf("chat", "prompt=q", "json=a", "")), "step 1", "constraint"},
	{fileOf("q", "a", stepOf("plain", "q=q", "a=a", `"top_k":1`)), "step 1", "settings"},
	{fileOf("q", "a", stepOf(splitName, "text=q", "item=a", `"by":"page"`)), "step 1", "sentence"},
	{withSettings(`"max_token":1`), "step 1", `"max_tokens"`},
	{withSettings(`"temperature":-1`), "step 1", "temperature"},
	{withSettings(`"language":"en"`), "step 1", "does not apply"},
	{withSettings(`"raw":true`), "step 1", "stay text"},
	{withSettings(`"top_k":1,"top_k":2`), "step 1", "twice"},
	{changed(`"model_name"`, `"name":"ask","model_verson":1,"model_name"`), `step 1 ("ask")`, `"model_version"`},
	{changed(`"model_name"`, `"model_version":0,"model_name"`), "step 1", "-1 for the latest"},
	{changed(`"chat"`, `"chat@1"`), "step 1", "model_version"},
	{changed(`"input"`, `"inputs"`), `nearest known one is "input"`},
	{limited(-1, plainFile), "max_inflight_requests"},
	{plainFile + plainFile, "one JSON object"},
	{"[" + plainFile + "]", "a JSON object"},
	{"{\n\n,}", "line 3"},
	{"\xff\xfe{\x00", "UTF-8"},
	{fileOf("q", "a", slices.Repeat([]string{chat("q", "a")}, maxSteps+1)...), "256 steps"},
}

func TestRefusals(t *testing.T) {
	for _, fault := range faults {
		_, err := linked(fault[0], "plain", plainFile, "loop", fileOf("q", "a", stepOf("top", "q=q", "a=a", "")))
		expectError(t, err, job.InvalidEnsemble, fault[1:]...)
	}
	_, err := linked(changed(`"chat"`, `"absent"`))
	expectError(t, err, job.UnknownModel, `step 1 ("absent")`)
}

func TestNestingCannotMultiplyWithoutBound(t *testing.T) {
	nested := []string{"n0", plainFile}
	for i := 1; i < 7; i++ {
		inner := fmt.Sprint("n", i-1)
		nested = append(nested, fmt.Sprint("n", i),
			fileOf("q", "a", stepOf(inner, "q=q", "a=x", ""), stepOf(inner, "q=x", "a=y", ""), stepOf(inner, "q=y", "a=a", "")))
	}
	_, err := linked(nested[len(nested)-1], nested...)
	expectError(t, err, job.InvalidEnsemble, "256 steps")
}

func TestModelsAndRename(t *testing.T) {
	file := fileOf("q", "a", strings.Replace(chat("q", "x"), "{", `{"model_version":2,`, 1), filled("{{x}}", "y"), stepOf("big", "prompt=y", "text=a", ""))
	file = "\uFEFF\r\n" + strings.ReplaceAll(file, ",", ",\r\n") + "\r\n\r\n"
	renamed, err := Rename([]byte(file), func(ref string) string { return map[string]string{"chat@2": "small", "big": "kit.big@7"}[ref] })
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{file: "[big chat@2]", string(renamed): "[kit.big@7 small]"} {
		if f, err := Parse([]byte(text)); err != nil || fmt.Sprint(f.Models()) != want {
			t.Errorf("%s: %v, want %s", text, err, want)
		}
	}
}

// FuzzParse also runs the ensembles of text that it accepts, which must end.
func FuzzParse(f *testing.F) {
	f.Add(fileOf("q", "a b", lines("q", "l"), words("l", "w"), filled("{{l}}{{w}}", "a"), stepOf("chat", "prompt=l", "chunk=b", "")))
	for _, fault := range faults[:len(faults)-1] {
		f.Add(fault[0])
	}
	f.Fuzz(func(t *testing.T, file string) {
		g, err := linked(file, "plain", plainFile)
		if err != nil {
			if !errors.Is(err, job.InvalidEnsemble) && !errors.Is(err, job.UnknownModel) {
				t.Fatal(err)
			}
			return
		}
		if len(g.models) == 0 || slices.Equal(g.Models(), []string{"chat@1"}) {
			if o := call(context.Background(), g, shout, prompt("a b\nc")); o.err == nil && len(o.Outputs) != len(g.outputs) {
				t.Fatal(o.Outputs)
			}
		}
	})
}
