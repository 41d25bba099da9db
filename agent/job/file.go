package job

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"unicode/utf8"
)

// Split cuts a file of jobs into their texts, for Parse. The file holds JSON
// values laid out in any way, each a job or an array of jobs.
func Split(data []byte) ([]json.RawMessage, error) {
	data = bytes.TrimPrefix(data, byteOrderMark)
	if !utf8.Valid(data) {
		return nil, notUTF8()
	}
	var jobs []json.RawMessage
	for d := json.NewDecoder(bytes.NewReader(data)); ; {
		start := d.InputOffset()
		more, err := nextJobs(d)
		switch {
		case errors.Is(err, io.EOF) && len(jobs) == 0:
			return nil, invalid("there are no jobs in it")
		case errors.Is(err, io.EOF):
			return jobs, nil
		case err != nil:
			return nil, invalid("line %d is not valid JSON: %v", faultyLine(data, int(start)), err)
		}
		jobs = append(jobs, more...)
	}
}

func nextJobs(d *json.Decoder) ([]json.RawMessage, error) {
	var value json.RawMessage
	if err := d.Decode(&value); err != nil {
		return nil, err
	}
	if value[0] != '[' {
		return []json.RawMessage{value}, nil
	}
	var list []json.RawMessage
	err := json.Unmarshal(value, &list)
	return list, err
}

// faultyLine locates the error in the value at start. A Decoder's own offset
// leaves out the space between values.
func faultyLine(data []byte, start int) int {
	end := len(data)
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data[start:], new(json.RawMessage))); ok {
		end = start + int(syntax.Offset)
	}
	return 1 + bytes.Count(bytes.TrimRight(data[:end], " \t\r\n"), []byte("\n"))
}
