package script

import (
	"fmt"
	"strings"
	"testing"
)

func TestAnswersAndThenTheCauseOfAFailure(t *testing.T) {
	p, err := Start(t.Context(), "sh", `read n; echo $((n * $0)); printf 'a traceback\nno such module\n' >&2`, "6")
	if err != nil {
		t.Fatal(err)
	}
	defer p.Stop()
	var product int
	if err := p.Ask("7", &product); err != nil || product != 42 {
		t.Errorf("got %d, %v", product, err)
	}
	if err := p.Ask("8", &product); !strings.HasSuffix(fmt.Sprint(err), "): no such module") {
		t.Errorf("got %v", err)
	}
}
