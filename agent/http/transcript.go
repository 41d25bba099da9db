package http

import (
	"fmt"
	"math"
	"strings"

	"github.com/pipit/pipit/agent/job"
)

// transcript words an answer in one of OpenAI's formats.
func transcript(a *job.Answer, format string) (contentType string, body []byte) {
	const plain = "text/plain; charset=utf-8"
	switch format {
	case "text":
		return plain, []byte(a.Text + "\n")
	case "srt":
		return plain, subtitles(nil, a.Segments, ',', strings.NewReplacer("-->", "→"))
	case "vtt":
		return "text/vtt; charset=utf-8", subtitles([]byte("WEBVTT\n\n"), a.Segments, '.', strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;"))
	case "verbose_json":
		return jsonType, job.Encode(verbose(a))
	}
	return jsonType, job.Encode(map[string]string{"text": a.Text})
}

// subtitles puts each cue on one line, since a blank one would end it.
func subtitles(file []byte, segments []job.Segment, point rune, escapes *strings.Replacer) []byte {
	for i, s := range segments {
		text := escapes.Replace(strings.Join(strings.Fields(s.Text), " "))
		file = fmt.Appendf(file, "%d\n%s --> %s\n%s\n\n", i+1, clock(s.Start, point), clock(s.End, point), text)
	}
	return file
}

func clock(seconds float64, point rune) string {
	ms := int64(math.Round(seconds * 1000))
	return fmt.Sprintf("%02d:%02d:%02d%c%03d", ms/3_600_000, ms/60_000%60, ms/1000%60, point, ms%1000)
}

type verboseTranscript struct {
	Task     string            `json:"task"`
	Language string            `json:"language"`
	Duration float64           `json:"duration"`
	Text     string            `json:"text"`
	Segments []numberedSegment `json:"segments"`
}

type numberedSegment struct {
	ID int `json:"id"`
	job.Segment
}

func verbose(a *job.Answer) verboseTranscript {
	v := verboseTranscript{Task: "transcribe", Language: a.Language, Duration: a.Duration, Text: a.Text, Segments: []numberedSegment{}}
	for i, s := range a.Segments {
		v.Segments = append(v.Segments, numberedSegment{i, s})
	}
	return v
}
