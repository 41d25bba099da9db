package constrain

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
)

type schemaCase struct {
	Name   string
	Schema json.RawMessage
	Tests  []struct {
		Valid bool
		Data  json.RawMessage
	}
}

func schemaCases(t testing.TB) (cases []schemaCase) {
	t.Helper()
	data, err := os.ReadFile(testenv.Cases(t, "schema-cases", "cases.jsonl"))
	check(t, err)
	for line := range bytes.Lines(data) {
		var c schemaCase
		check(t, json.Unmarshal(line, &c))
		cases = append(cases, c)
	}
	return cases
}

func schemaConstraint(v *Vocabulary, schema []byte) (Constraint, error) {
	return v.Constraint("json_schema", string(schema), func() (Expr, error) { return Schema(schema) })
}

func TestSchemaCases(t *testing.T) {
	cases, v := schemaCases(t), NewVocabulary(Bytes{}, Bytes{}.Size())
	right, refused := 0, 0
	for _, c := range cases {
		constraint, err := schemaConstraint(v, c.Schema)
		if err != nil {
			refused++
			t.Logf("%s: %v", c.Name, err)
		} else if isRight(t, constraint, c) {
			right++
		}
	}
	t.Logf("%d of %d schemas are wholly right, and %d are refused", right, len(cases), refused)
	if right*100 < len(cases)*90 {
		t.Error("that is under 90%")
	}
}

// isRight fails the test if an invalid instance is accepted.
func isRight(t *testing.T, constraint Constraint, c schemaCase) bool {
	right := true
	for i, test := range c.Tests {
		accepted, err := AcceptsJSON(constraint, Bytes{}, test.Data)
		if err != nil || accepted && !test.Valid {
			t.Errorf("%s: instance %d: accepted %v, %v", c.Name, i, accepted, err)
		}
		if !accepted && test.Valid {
			right = false
			t.Logf("%s: valid instance %d is stopped after %q", c.Name, i, lastBytes(constraint.(*cursor).tokens))
		}
	}
	return right
}

func lastBytes(tokens []int32) string { return spelled(Bytes{}, tokens[max(len(tokens)-60, 0):]) }

func TestGeneratedValuesAreValid(t *testing.T) {
	rng, ended, walks := rand.New(rand.NewPCG(1, 1)), 0, 0
	for _, c := range schemaCases(t) {
		constraint, err := build(Schema(c.Schema))
		valid, oracleErr := validator(string(c.Schema))
		if err != nil || oracleErr != nil {
			continue
		}
		for range 3 * *scale {
			text, ok := generate(t, constraint, rng, 4000)
			if walks++; !ok {
				continue
			}
			if ended++; valid(text) != nil {
				t.Errorf("%s: %.300s: %.300v", c.Name, text, valid(text))
			}
		}
	}
	t.Logf("%d of %d walks ended", ended, walks)
	if ended < 1700**scale {
		t.Error("that is too few")
	}
}
