package hub

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// sidecars are the files that checkpoint.Open reads, by their paths from the safetensors weights.
var sidecars = []string{
	"config.json", "generation_config.json", "model.safetensors.index.json",
	"tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "chat_template.json",
	"preprocessor_config.json", "modules.json", "sentence_bert_config.json", "1_Pooling/config.json",
}

// shardSuffix matches the numbering in "name-00002-of-00003.gguf".
var shardSuffix = regexp.MustCompile(`-\d+(-of-\d+\.(?:gguf|safetensors))$`)

// selection is the files of one model.
type selection struct {
	entry string // what to open: the first GGUF file, or the safetensors folder
	files []file
}

// choose picks the model that ref means out of a repository's tree.
func choose(ref Ref, tree []file) (selection, error) {
	files := filter(tree, func(f file) bool { return f.Type == "file" && safePath(f.Path) })
	slices.SortFunc(files, func(a, b file) int { return strings.Compare(a.Path, b.Path) })
	chosen, err := chooseAt(ref, files)
	for _, f := range chosen.files {
		if f.Size < 0 || f.Size > maxFileBytes {
			return selection{}, fmt.Errorf("the hub gives %s a size of %d bytes", f.Path, f.Size)
		}
	}
	return chosen, err
}

func chooseAt(ref Ref, files []file) (selection, error) {
	dir := path.Clean(ref.File)
	if slices.ContainsFunc(files, func(f file) bool { return f.Path == ref.File }) {
		switch {
		case isGGUF(ref.File):
			return gguf(ref.File, files), nil
		case path.Ext(ref.File) != ".safetensors":
			return selection{}, fmt.Errorf("%s is neither a GGUF nor a safetensors file", ref.File)
		}
		dir = path.Dir(ref.File)
	}
	if chosen, ok := safetensors(dir, files); ok {
		return chosen, nil
	}
	if models := ggufModels(dir, files); len(models) == 1 {
		return models[0], nil
	} else if len(models) > 1 {
		return selection{}, fmt.Errorf("there are %d GGUF models; name one:%s", len(models), menu(ref.Repo, models))
	}
	return selection{}, noModel(ref, files)
}

func noModel(ref Ref, files []file) error {
	if models := ggufModels(".", files); len(models) > 0 {
		return fmt.Errorf("there is no model at %s; the repository has:%s", ref.File, menu(ref.Repo, models))
	}
	if isGGUF(ref.File) {
		return errors.New("the repository has no GGUF file; leave the file's name out")
	}
	return errors.New("found no model there: no GGUF file, and no model.safetensors beside a config.json")
}

// safetensors picks the model in a folder. Some repositories hold the weights
// twice, and then the set with the standard name is the one that config.json describes.
func safetensors(dir string, files []file) (selection, bool) {
	here := filter(files, func(f file) bool { return path.Dir(f.Path) == dir })
	weights := filter(here, isStandardWeights)
	described := filter(files, func(f file) bool {
		return slices.ContainsFunc(sidecars, func(name string) bool { return f.Path == path.Join(dir, name) })
	})
	return selection{dir, append(described, weights...)}, slices.ContainsFunc(here, isConfig) && len(weights) > 0
}

func isConfig(f file) bool { return path.Base(f.Path) == "config.json" }

func isStandardWeights(f file) bool {
	name := path.Base(f.Path)
	return name == "model.safetensors" || strings.HasPrefix(name, "model") && shardSuffix.MatchString(name) && !isGGUF(name)
}

// gguf picks a file, with its other parts if it is one of a split model.
func gguf(name string, files []file) selection {
	parts := filter(files, func(f file) bool { return family(f.Path) == family(name) })
	return selection{parts[0].Path, parts}
}

// ggufModels returns the models under a folder, without the vision projectors
// and importance matrices that are published beside them.
func ggufModels(dir string, files []file) []selection {
	var models []selection
	for _, f := range files {
		name := strings.ToLower(path.Base(f.Path))
		auxiliary := strings.Contains(name, "mmproj") || strings.HasPrefix(name, "imatrix")
		if !isGGUF(name) || auxiliary || dir != "." && !strings.HasPrefix(f.Path, dir+"/") {
			continue
		}
		if last := len(models) - 1; last >= 0 && family(models[last].entry) == family(f.Path) {
			models[last].files = append(models[last].files, f)
		} else {
			models = append(models, selection{f.Path, []file{f}})
		}
	}
	return models
}

// family is the same for all parts of a split model.
func family(name string) string { return shardSuffix.ReplaceAllString(name, "$1") }

func isGGUF(name string) bool { return strings.EqualFold(path.Ext(name), ".gguf") }

// menu lists addresses to choose from, one a line.
func menu(repo string, models []selection) string {
	var lines strings.Builder
	for _, m := range models {
		fmt.Fprintf(&lines, "\n  %s (%s)", Ref{repo, m.entry}, humanize.IBytes(uint64(m.size())))
	}
	return lines.String()
}

func (s selection) size() (total int64) {
	for _, f := range s.files {
		total += f.Size
	}
	return total
}

func filter(files []file, keep func(file) bool) []file {
	return slices.DeleteFunc(slices.Clone(files), func(f file) bool { return !keep(f) })
}
