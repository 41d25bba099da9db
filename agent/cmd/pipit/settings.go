package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"
)

// serviceConfig is the packaged service's file, which only its group can read. Tests move it.
var serviceConfig = "/etc/pipit/config.toml"

// rivals exclude each other, so one that is given hides the other's lower sources.
var rivals = map[string]string{"broker": "listen", "listen": "broker", "password": "password-file", "password-file": "password"}

// settings is a kong.Resolver for PIPIT_* variables and the TOML files.
type settings struct {
	files  []configFile      // the first counts most
	places map[string]string // the file and line of each --flag that one has set
}

func (*settings) Validate(*kong.Application) error { return nil }

func (s *settings) Resolve(line *kong.Context, _ *kong.Path, flag *kong.Flag) (any, error) {
	rival := rivals[flag.Name]
	if !flag.Tag.Has("setting") || onCommandLine(line, rival) {
		return nil, nil
	}
	if value := variable(flag.Name); value != "" {
		return value, nil
	}
	hidden := variable(rival) != ""
	for _, file := range s.files {
		if value := file.values[flag.Name]; value != "" && !hidden {
			s.places["--"+flag.Name] = file.place(flag.Name)
			return value, nil
		}
		hidden = hidden || file.values[rival] != ""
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
	known := settingNames(line.Model)
	s.places = map[string]string{}
	if stated := given(line, "config"); stated != "" {
		return s.read(stated, known)
	}
	if err := s.read(userConfig(), known); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return s.readService(cmp.Or(given(line, "data"), s.lookUp("data")), known)
}

// given returns a global text from its flag or its variable.
func given(line *kong.Context, name string) string {
	flags := line.Flags()
	flag := flags[slices.IndexFunc(flags, func(f *kong.Flag) bool { return f.Name == name })]
	return cmp.Or(line.FlagValue(flag).(string), variable(name))
}

func (s *settings) read(path string, known []string) error {
	file, err := readConfig(path, known)
	if err == nil {
		s.files = append(s.files, file)
	}
	return err
}

// readService adds the packaged service's file, and so its data folder, broker and login.
// It is not for users outside the service's group, nor for another data folder's agent.
func (s *settings) readService(data string, known []string) error {
	file, err := readConfig(serviceConfig, known)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission):
		return nil
	case data == "" || filepath.Clean(data) == filepath.Clean(file.values["data"]):
		s.files = append(s.files, file)
		return err
	}
	return nil
}

func (s *settings) lookUp(name string) (value string) {
	for _, file := range s.files {
		value = cmp.Or(value, file.values[name])
	}
	return value
}

// locate adds the file and line to an error that starts with a flag whose value came from there.
func (s *settings) locate(err error) error {
	if err == nil {
		return nil
	}
	flag, _, _ := strings.Cut(err.Error(), " ")
	if place, ok := s.places[strings.TrimSuffix(flag, ":")]; ok {
		return fmt.Errorf("%s: %w", place, err)
	}
	return err
}

func userConfig() string {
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
