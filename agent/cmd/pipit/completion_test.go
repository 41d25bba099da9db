package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pipit/pipit/hal/testenv"
)

// Each script prints the completions of the line in $LINE. Zsh completes only at a terminal.
var completers = map[string][]string{
	"bash": {"-c", `. ./_pipit; read -ra COMP_WORDS <<<"$LINE"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _pipit; echo "${COMPREPLY[@]}"`},
	"fish": {"--no-config", "-c", `source _pipit; complete -C "$LINE" | string split -f1 \t`},
	"zsh": {"-fc", `zmodload zsh/zpty; zpty z zsh -fi
		zpty -w z 'fpath=($PWD $fpath); autoload compinit; compinit -uD'
		zpty -w z 'pipit() { echo "got" $@[-1] "end" }'
		zpty -w z "$LINE"$'\t'
		zpty -r z out '*got * end*'; out=${out##*got }; echo ${out%% end*}`},
}

func TestCompletionsInRealShells(t *testing.T) {
	for shell, args := range completers {
		t.Run(shell, func(t *testing.T) {
			u, program := newUser(t), testenv.Program(t, shell)
			if err := os.WriteFile(filepath.Join(u.home, "_pipit"), []byte(u.ok("completion", shell)), 0o600); err != nil {
				t.Fatal(err)
			}
			for line, want := range map[string]string{
				"pipit doc": "doctor", "pipit --data x model ver": "verify", "pipit model add --qu": "--quantize", "pipit serve --kv-cache f": "f16",
			} {
				cmd := command([]string{testenv.Program(t, "timeout"), "60", program}, args...)
				cmd.Dir, cmd.Env = u.home, []string{"HOME=" + u.home, "PATH=" + os.Getenv("PATH"), "TERM=dumb", "LINE=" + line}
				if out, err := cmd.Output(); err != nil || !slices.Equal(strings.Fields(string(out)), []string{want}) {
					t.Errorf("%q gives %q, %v; want %s", line, out, err, want)
				}
			}
		})
	}
}
