package constrain

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"sync/atomic"
	"testing"
)

// peakDuring returns the most that the collector found alive while f ran, beyond what was before.
func peakDuring(f func()) int64 {
	defer debug.SetGCPercent(debug.SetGCPercent(15))
	before := heap()
	var peak atomic.Int64
	var done atomic.Bool
	var watch func(int)
	watch = func(int) { // runs after each collection
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		if metrics.Read(live); !done.Load() {
			peak.Store(max(peak.Load(), int64(live[0].Value.Uint64())-before))
			runtime.AddCleanup(new([32]byte), watch, 0)
		}
	}
	watch(0)
	f()
	done.Store(true)
	return peak.Load()
}

func classes(n int) string {
	var all strings.Builder
	for i := range n {
		fmt.Fprintf(&all, "[^%c]", 0x4E00+7*i)
	}
	return all.String()
}

func TestBudgetsBoundMemory(t *testing.T) {
	schema := func(b Budget, source string) (Expr, error) { return b.Schema([]byte(source)) }
	for _, c := range []struct {
		parse  func(Budget, string) (Expr, error)
		source string
	}{
		{Budget.Regex, classes(600)},
		{Budget.Regex, strings.Repeat(`\pL`, 2700)},
		{Budget.Regex, strings.Repeat(`(^|$|a)`, 1100)},
		{Budget.GBNF, "root ::= " + classes(4000)},
		{schema, `{"type": "string", "pattern": "` + strings.Repeat(`(^|$|a)`, 500) + `"}`},
		{schema, `{"enum": [` + repeated(8000, `"%d.%d"`) + `]}`},
		{schema, `{"maxProperties": 150, "properties": {` + repeated(300, `"%d": {"const": %d}`) + `}}`},
		{schema, `{"allOf": [` + repeated(12, `{"anyOf": [{"required": ["a%d"]}, {"required": ["b%d"]}]}`) + `]}`},
	} {
		limit := ConstraintFootprint(0) + SourceFootprint*int64(len(c.source))
		var err error
		modest := peakDuring(func() { _, err = build(c.parse(ModestBudget(), c.source)) })
		if !errors.Is(err, ErrTooLarge) || modest > limit {
			t.Errorf("%.40s: a modest budget took %d bytes of %d: %v", c.source, modest, limit, err)
		}
		full := peakDuring(func() { _, err = build(c.parse(FullBudget(), c.source)) })
		if t.Logf("%.30s: %d and %d KiB: %.50v", c.source, modest>>10, full>>10, err); full > limit+CompileFootprint {
			t.Errorf("%.40s: a full budget took %d bytes", c.source, full)
		}
	}
}

func TestAModestBudgetServesOrdinarySchemas(t *testing.T) {
	cases, over := schemaCases(t), 0
	for _, c := range cases {
		if _, err := ModestBudget().Schema(c.Schema); errors.Is(err, ErrTooLarge) {
			over++
		}
	}
	if t.Logf("%d of %d need more", over, len(cases)); over*100 > 2*len(cases) {
		t.Error("that is over 2%")
	}
}
