package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"
	"github.com/pelletier/go-toml/v2"

	"github.com/pipit/pipit/agent/job"
)

const maxConfigBytes = 1 << 20

// rivals exclude each other, so one that is given hides the other's lower sources.
var rivals = map[string]string{"broker": "listen", "listen": "broker", "password": "password-file", "password-file": "password"}

// settings is a kong.Resolver for PIPIT_* variables and the TOML file.
type settings struct {
	file map[string]string // by flag name
}

func (*settings) Validate(*kong.Application) error { return nil }

func (s *settings) Resolve(line *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
	rival := rivals[flag.Name]
	if !flag.Tag.Has("setting") || onCommandLine(line, rival) {
		return nil, nil
	}
	for _, source := range []func(string) string{variable, func(name string) string { return s.file[name] }} {
		if value := source(flag.Name); value != "" {
			return value, nil
		}
		if source(rival) != "" {
			break
		}
	}
	return nil, nil
}

func variable(flag string) string {
	return os.Getenv("PIPIT_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_")))
}

func onCommandLine(line *kong.Context, flags ...string) bool {
	return slices.ContainsFunc(line.Path, func(p *kong.Path) bool {
		return p.Flag != nil && !p.Resolved && slices.Contains(flags, p.Flag.Name)
	})
}

// BeforeResolve is kong's hook between reading the flags and filling in the rest.
func (*commandLine) BeforeResolve(line *kong.Context, s *settings) error {
	flags := line.Flags()
	config := flags[slices.IndexFunc(flags, func(f *kong.Flag) bool { return f.Name == "config" })]
	stated := cmp.Or(line.FlagValue(config).(string), variable("config"))
	path := cmp.Or(stated, defaultConfig())
	text, err := readText(path, maxConfigBytes)
	if stated == "" && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if s.file, err = parseConfig(text, settingNames(line.Model)); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func defaultConfig() string {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "" // no home, so no file
	}
	return filepath.Join(dir, "pipit", "config.toml")
}

// settingNames lists those of every command, since one file serves them all.
func settingNames(app *kong.Application) (names []string) {
	_ = kong.Visit(app, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok && flag.Tag.Has("setting") {
			names = append(names, flag.Name)
		}
		return next(nil)
	})
	return names
}

func parseConfig(text []byte, known []string) (map[string]string, error) {
	var table map[string]any
	if err := toml.Unmarshal(text, &table); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			row, _ := syntax.Position()
			return nil, fmt.Errorf(`line %d: %w; settings look like device = "door"`, row, err)
		}
		return nil, err
	}
	values := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(table)) {
		name := strings.ReplaceAll(key, "_", "-")
		if _, twice := values[name]; twice {
			return nil, fmt.Errorf("%q is set twice", key)
		}
		var ok bool
		if values[name], ok = flagText(table[key]); !ok {
			return nil, fmt.Errorf("%q must be a quoted text, a whole number, true, false or a list of texts; the file has no sections", key)
		}
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("unknown setting %q; the nearest known one is %q", key, strings.ReplaceAll(job.Nearest(name, known), "-", "_"))
		}
	}
	return values, nil
}

// flagText returns a TOML value as it would be given to a flag.
func flagText(value any) (text string, ok bool) {
	switch value := value.(type) {
	case string, int64, bool:
		return fmt.Sprint(value), true
	case []any:
		texts := make([]string, len(value))
		for i, item := range value {
			if texts[i], ok = item.(string); !ok {
				return "", false
			}
		}
		return kong.JoinEscaped(texts, ','), true
	}
	return "", false
}

// dataFolder fills in the default, and expands a ~ that no shell has seen.
func (a *app) dataFolder() (string, error) {
	if shared := os.Getenv("XDG_DATA_HOME"); a.Data == "" && shared != "" {
		a.Data = filepath.Join(shared, "pipit")
	}
	if rest, ok := strings.CutPrefix(cmp.Or(a.Data, "~/.local/share/pipit"), "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("%w; name a data folder with --data", err)
		}
		a.Data = filepath.Join(home, rest)
	}
	return a.Data, nil
}

// size is a number of bytes.
type size int64

// Stricter than humanize, which reads 1,5GB as 15 GB and guesses what 512M means.
var sizePattern = regexp.MustCompile(`(?i)^(\d+ ?B?|\d+(\.\d+)? ?[KMGT]i?B)$`)

func (s *size) UnmarshalText(text []byte) error {
	bytes, err := humanize.ParseBytes(string(text))
	if err != nil || !sizePattern.Match(text) || bytes > math.MaxInt64 {
		return fmt.Errorf("%q is not a size; write bytes, or a number with MB, GB, MiB or GiB, as in 1.5GiB", text)
	}
	*s = size(bytes)
	return nil
}
