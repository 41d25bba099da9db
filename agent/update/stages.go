package update

import (
	"fmt"
	"strconv"
	"strings"
)

// A Stage is how many of a group's devices have a release by its end.
type Stage struct {
	n       int
	percent bool
}

var lastStage = Stage{100, true}

// ParseStages reads a list such as "1,10%,100%", and returns the stages before the last.
func ParseStages(text string) ([]Stage, error) {
	var stages []Stage
	for item := range strings.SplitSeq(text, ",") {
		digits, percent := strings.CutSuffix(strings.TrimSpace(item), "%")
		n, err := strconv.Atoi(digits)
		if err != nil || n < 1 || (percent && n > lastStage.n) {
			return nil, fmt.Errorf("a stage is a number of devices or a percentage, as in 1,10%%,100%%, not %.20q", item)
		}
		stages = append(stages, Stage{n, percent})
	}
	early := stages[:len(stages)-1]
	if stages[len(early)] != lastStage {
		return nil, fmt.Errorf("the stages count devices in all, and must end with 100%%, as in %.40s,100%%", text)
	}
	return early, nil
}

func (s Stage) of(devices int) int {
	if s.percent {
		return (devices*s.n + 99) / 100
	}
	return min(s.n, devices)
}
