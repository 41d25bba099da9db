package models

import (
	"strconv"
	"strings"
	"testing"

	"github.com/pipit/pipit/agent/job"
	"github.com/pipit/pipit/quant/constrain"
)

func TestAFaultyConstraintLoadsNoModel(t *testing.T) {
	r := newRig(t, "a")
	r.expect(job.UnsupportedConstraint, `"prompt":"x","constraint":{"json_schema":{"unevaluatedItems":false}}`)
	r.expect(job.UnsupportedConstraint, `"prompt":"x","tools":[{"function":{"name":"f","parameters":{"unevaluatedProperties":false}}}]`)
	r.expect(job.InvalidJob, `"prompt":"x","constraint":{"regex":"("}`)
	r.expectLoaded("")
}

func TestOnlyACostlyConstraintNeedsSpareMemory(t *testing.T) {
	r := newRig(t, "a")
	r.expect("", loadJob, "a")
	idle := r.reserved()
	var numbers []string
	for i := range 4000 {
		numbers = append(numbers, strconv.Itoa(i))
	}
	const ask = `"prompt":"x","constraint":{"json_schema":%s}`
	costly := `{"enum":["` + strings.Join(numbers, `","`) + `"]}`
	r.setMemory(idle)
	r.expect("", ask, nameSchema)
	r.expect(job.InsufficientMemory, ask, costly)
	r.setMemory(idle + constrain.CompileFootprint)
	if r.expect("", ask, costly); r.reserved() != idle {
		t.Errorf("%d bytes stay reserved", r.reserved()-idle)
	}
}
