package ensemble

import (
	"fmt"
	"strings"

	"github.com/pipit/pipit/agent/job"
)

func invalid(format string, args ...any) error {
	return job.Errorf(job.InvalidEnsemble, format, args...)
}

// within says where an error arose, and keeps its code and figures.
func within(where string, err error) error {
	e := *job.AsError(err)
	e.Message = where + ": " + e.Message
	return &e
}

// choices completes a message about a name that is not among the known ones.
func choices(name string, known []string) string {
	if len(known) == 0 {
		return "there are none"
	}
	return fmt.Sprintf("the nearest is %q, of %.300s", job.Nearest(name, known), strings.Join(known, ", "))
}
