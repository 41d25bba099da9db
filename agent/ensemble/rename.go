package ensemble

import (
	"encoding/json"
	"strings"

	"github.com/pipit/pipit/agent/job"
)

// Rename returns an ensemble's file with other models in its steps. The function
// rename gets and gives name or name@version, as in File.Models.
func Rename(data []byte, rename func(ref string) string) ([]byte, error) {
	if _, err := Parse(data); err != nil {
		return nil, err
	}
	// Nothing below can fail on a file that parses.
	text, _ := onlyObject(data)
	top, _ := job.Members(text, "")
	scheduling, _ := job.Members(top["ensemble_scheduling"], "")
	var steps []json.RawMessage
	_ = json.Unmarshal(scheduling["step"], &steps)
	for i := range steps {
		var s fileStep
		if _ = s.read(steps[i]); !isBuiltin(s.model) {
			steps[i] = withModel(steps[i], rename(s.model))
		}
	}
	scheduling["step"] = job.Encode(steps)
	top["ensemble_scheduling"] = job.Encode(scheduling)
	data = job.Encode(top)
	_, err := Parse(data)
	return data, err
}

func withModel(step json.RawMessage, ref string) json.RawMessage {
	members, _ := job.Members(step, "")
	name, version, versioned := strings.Cut(ref, "@")
	members["model_name"] = job.Encode(name)
	if delete(members, "model_version"); versioned {
		members["model_version"] = job.Encode(json.Number(version))
	}
	return job.Encode(members)
}
