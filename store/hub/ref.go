// Package hub downloads models from Hugging Face, or from a mirror of it.
//
// A download is pinned to one commit, takes only the files that a model needs,
// resumes where it was cut, and checks every file against the repository's hash.
package hub

import (
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"unicode"
)

const scheme = "hf://"

// Ref is a model's address: hf://owner/repo[/file].
type Ref struct {
	Repo string // "owner/repo"
	File string // a file or folder in it, or ""
}

var validRepo = regexp.MustCompile(`^\w[\w.-]*/\w[\w.-]*$`)

// IsAddress reports whether a source is meant as an hf:// address.
func IsAddress(source string) bool { return strings.HasPrefix(source, scheme) }

// Parse reads an hf:// address.
func Parse(address string) (Ref, error) {
	owner, rest, _ := strings.Cut(strings.TrimPrefix(address, scheme), "/")
	repo, file, _ := strings.Cut(rest, "/")
	ref := Ref{Repo: owner + "/" + repo, File: strings.TrimSuffix(file, "/")}
	if !IsAddress(address) || !validRepo.MatchString(ref.Repo) || ref.File != "" && !safePath(ref.File) {
		return Ref{}, fmt.Errorf("invalid address %.200q: the form is hf://owner/repo or hf://owner/repo/file", address)
	}
	return ref, nil
}

// String returns the address that Parse reads.
func (r Ref) String() string {
	return strings.TrimSuffix(scheme+r.Repo+"/"+r.File, "/")
}

// safePath reports whether a name stays inside a folder and is fit to print.
func safePath(name string) bool {
	return fs.ValidPath(name) && name != "." && !strings.ContainsFunc(name, unicode.IsControl)
}
