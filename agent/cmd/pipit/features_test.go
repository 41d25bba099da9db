package main

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/broker/brokertest"
	"github.com/pipit/pipit/agent/job"
)

const (
	logEntry  = "Pump 7 stopped at 03:12 because the bearing was too hot."
	fanSchema = `{"type":"object","required":["fan","speed"],"additionalProperties":false,` +
		`"properties":{"fan":{"enum":["on","off"]},"speed":{"type":"integer","minimum":0,"maximum":3}}}`
	eachLine = `{"input": [{"name": "log", "data_type": "text"}], "output": [{"name": "notes", "data_type": "text"}],
"ensemble_scheduling": {"step": [
  {"model_name": "builtin:split", "input_map": {"text": "log"}, "output_map": {"item": "line"}},
  {"model_name": "chat", "settings": {"max_tokens": 8, "ignore_eos": true}, "input_map": {"prompt": "line"}, "output_map": {"text": "notes"}}
]}}`
)

// A feature is a row of BenchmarkInterfaces. Its errands take the same work, but no cache knows one from another.
type feature struct {
	name, input string
	errand      func(turn int) errand
}

func features(t testing.TB) []feature {
	small, large := cameraPhoto(t, 640, 480), cameraPhoto(t, 2024, 1518)
	schema := brokertest.File(t, fanSchema)
	return slices.Concat(
		onLogs("Text", func(log string) errand { return storyErrand(log, false) }),
		onLogs("Streamed text", func(log string) errand { return storyErrand(log, true) }),
		onLogs("A schema", func(log string) errand { return schemaErrand(log, schema) }),
		onLogs("A tool call", toolErrand),
		onLogs("An ensemble", ensembleErrand),
		[]feature{
			{"Embed", "10 sentences", func(int) errand { return embedErrand(10) }},
			{"Embed", "100 sentences", func(int) errand { return embedErrand(100) }},
			onSpeech(t, 3), onSpeech(t, 30),
			onPhoto(t, "Classify", "classify", small), onPhoto(t, "Classify", "classify", large),
			onPhoto(t, "Classify", "classify", cameraPhoto(t, 4000, 3000)),
			onPhoto(t, "Image to text", "see", small, "Describe this photo."), onPhoto(t, "Image to text", "see", large, "Describe this photo."),
		})
}

// onLogs starts each line with a number of its own, whose first digit changes fastest.
func onLogs(name string, of func(log string) errand) []feature {
	logOf := func(lines int) func(int) errand {
		return func(turn int) errand {
			var log strings.Builder
			for line := range lines {
				fmt.Fprintf(&log, "%d%02d%d: %s\n", turn%10, turn/10%100, line, logEntry)
			}
			return of(strings.TrimSpace(log.String()))
		}
	}
	return []feature{{name, "1 line", logOf(1)}, {name, "10 lines", logOf(10)}}
}

func posting(path string, body []byte) func(webAgent) (string, error) {
	return func(w webAgent) (string, error) {
		var answer []byte // the client's own parsing can take longer than the model
		err := w.Post(w.t.Context(), path, body, &answer)
		return string(answer), err
	}
}

// chatErrand takes members that a job and OpenAI's request have in common.
func chatErrand(model, prompt, members, answers string, args ...string) errand {
	text := fmt.Sprintf(`{"model":%q,"messages":[{"role":"user","content":%s}],%s}`, model, job.Encode(prompt), members)
	return errand{text, posting("chat/completions", []byte(text)), args, answers}
}

func storyErrand(log string, stream bool) errand {
	prompt := log + "\nWrite a long story about this."
	return chatErrand("chat", prompt, fmt.Sprintf(`"max_tokens":16,"stream":%t`, stream), `"length"`, "chat", "--max-tokens", "16", prompt)
}

func schemaErrand(log, file string) errand {
	prompt := log + "\nSet the fan."
	return chatErrand("chat", prompt, `"constraint":{"json_schema":`+fanSchema+`}`, "speed", "chat", "--schema", file, prompt)
}

func toolErrand(log string) errand {
	const tools = `"tool_choice":"required","tools":[{"type":"function","function":{"name":"set_fan","parameters":` + fanSchema + `}}]`
	return chatErrand("chat", log+"\nSet the fan.", tools, "set_fan")
}

func ensembleErrand(log string) errand {
	return chatErrand("each", log, `"max_tokens":8`, `"length"`, "each", "--max-tokens", "8", log)
}

func embedErrand(count int) errand {
	texts := job.Encode(slices.Repeat([]string{logEntry}, count))
	return errand{
		job: fmt.Sprintf(`{"op":"embed","model":"embed","input":%s}`, texts), answers: `"embedding`,
		call: posting("embeddings", fmt.Appendf(nil, `{"model":"embed","input":%s}`, texts)),
	}
}

func speechJob(file []byte) string { return fileJob(`"op":"transcribe"`, "audio", file) }

func onSpeech(t testing.TB, seconds int) feature {
	file := dictation(t, seconds, 1)
	e := errand{speechJob(file), func(w webAgent) (string, error) {
		transcript, err := w.Audio.Transcriptions.New(t.Context(), transcriptionOf(file))
		if err != nil {
			return "", err
		}
		return transcript.RawJSON(), nil
	}, []string{"hear", "--audio", brokertest.File(t, string(file))}, `"segments"`}
	return feature{"Transcribe", fmt.Sprint(seconds, " s"), func(int) errand { return e }}
}

// onPhoto changes the pixels at each turn, through the JPEG's quantizer for its finest detail.
func onPhoto(t testing.TB, name, model string, photo []byte, questions ...string) feature {
	const finest = 4 + 64 // from the table's marker
	at := bytes.Index(photo, []byte{0xFF, 0xDB}) + finest
	return feature{name, fmt.Sprintf("A JPEG of %.2g MB", float64(len(photo))/1e6), func(turn int) errand {
		file := slices.Clone(photo)
		file[at] = byte(1 + turn%64)
		return errand{
			photoJob(model, file, questions...), posting("chat/completions", job.Encode(askAbout(model, file, questions...))),
			append([]string{model, "--max-tokens", "6", "--image", brokertest.File(t, string(file))}, questions...), `"usage"`,
		}
	}}
}

func photoJob(model string, file []byte, questions ...string) string {
	var more []job.Part
	for _, question := range questions {
		more = append(more, textPart(question))
	}
	return fileJob(fmt.Sprintf(`"model":%q,"max_tokens":6`, model), "image", file, more...)
}
