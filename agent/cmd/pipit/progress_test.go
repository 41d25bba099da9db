package main

import (
	"regexp"
	"testing"
)

func TestProgressInAPipeIsOnePlainLine(t *testing.T) {
	p := newUser(t).start("", "model", "add", "tiny", tinyModel(t, 1))
	if p.exit(0); !regexp.MustCompile(`^copying: [\d.]+ [KM]iB\n$`).Match(p.stderr.Bytes()) {
		t.Errorf("%q", &p.stderr)
	}
}
