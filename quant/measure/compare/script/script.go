// Package script runs a peer engine in an interpreter, and takes turns with it: a line in, and a JSON value out.
package script

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"
)

// settle is long enough for a peer's threads to stop spinning.
const settle = 100 * time.Millisecond

// Process is a running script.
type Process struct {
	cmd         *exec.Cmd
	requests    io.WriteCloser
	answers     *json.Decoder
	diagnostics strings.Builder
}

// Start runs source with an interpreter's -c.
func Start(ctx context.Context, interpreter, source string, args ...string) (*Process, error) {
	p := &Process{cmd: exec.CommandContext(ctx, interpreter, append([]string{"-c", source}, args...)...)}
	requests, inErr := p.cmd.StdinPipe()
	answers, outErr := p.cmd.StdoutPipe()
	p.requests, p.answers, p.cmd.Stderr = requests, json.NewDecoder(answers), &p.diagnostics
	return p, errors.Join(inErr, outErr, p.cmd.Start())
}

// Ask sends a line and reads its answer. It returns once the cores are free.
func (p *Process) Ask(line string, answer any) error {
	defer time.Sleep(settle)
	_, _ = fmt.Fprintln(p.requests, line) // if the script has ended, Read says why
	return p.Read(answer)
}

// Read takes the next answer. Its error has the last line that the script wrote to stderr.
func (p *Process) Read(answer any) error {
	if err := p.answers.Decode(answer); err != nil {
		p.Stop()
		text := strings.TrimSpace(p.diagnostics.String())
		return fmt.Errorf("the peer gave no answer (%w): %s", err, text[strings.LastIndex(text, "\n")+1:])
	}
	return nil
}

// Stop closes the script's input, and waits for it to end.
func (p *Process) Stop() {
	_ = p.requests.Close()
	_ = p.cmd.Wait()
}
