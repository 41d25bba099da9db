package hal

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// cgroup is the folder of one control group.
type cgroup struct {
	root fs.FS
	dir  string
	v1   bool
}

func (g cgroup) text(file string) string {
	return readText(g.root, path.Join(g.dir, file))
}

// number reads a file of one integer; ok is false for "max" or no file.
func (g cgroup) number(file string) (n int64, ok bool) {
	n, err := strconv.ParseInt(g.text(file), 10, 64)
	return n, err == nil
}

// cgroups returns this process's group for a controller, then each ancestor
// that is mounted, since a limit on any of them binds.
func cgroups(root fs.FS, controller string) []cgroup {
	group, v1 := membership(readText(root, "proc/self/cgroup"), controller)
	for line := range strings.Lines(readText(root, "proc/self/mountinfo")) {
		m := parseMount(line)
		rest, inside := below(m.subtree, group)
		if inside && m.serves(controller, v1) {
			return lineage(root, m.point, rest, v1)
		}
	}
	return nil
}

// lineage lists the group at rest under a mount point, and its ancestors up to that point.
func lineage(root fs.FS, point, rest string, v1 bool) []cgroup {
	var groups []cgroup
	for ; ; rest = path.Dir(rest) {
		groups = append(groups, cgroup{root, path.Join(".", point, rest), v1})
		if rest == "/" {
			return groups
		}
	}
}

// membership finds a controller's group in the text of /proc/self/cgroup.
// On a hybrid system a controller that is bound to v1 is absent from v2.
func membership(text, controller string) (group string, v1 bool) {
	for line := range strings.SplitSeq(text, "\n") {
		fields := strings.SplitN(line, ":", 3)
		switch {
		case len(fields) < 3:
		case listed(fields[1], controller):
			return fields[2], true
		case fields[1] == "":
			group = fields[2]
		}
	}
	return group, false
}

// below returns group's path from subtree, beginning with a slash. A container
// may have only a subtree of the hierarchy mounted.
func below(subtree, group string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(group+"/", strings.TrimSuffix(subtree, "/")+"/")
	return path.Clean("/" + rest), ok && !strings.HasPrefix(rest, "../")
}

// mount is a line of /proc/self/mountinfo.
type mount struct{ subtree, point, kind, options string }

var mountEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// parseMount returns the zero mount for a line that it cannot read.
func parseMount(line string) mount {
	before, after, _ := strings.Cut(line, " - ")
	place, system := strings.Fields(before), strings.Fields(after)
	if len(place) < 5 || len(system) < 2 {
		return mount{}
	}
	return mount{mountEscapes.Replace(place[3]), mountEscapes.Replace(place[4]), system[0], system[len(system)-1]}
}

func (m mount) serves(controller string, v1 bool) bool {
	if v1 {
		return m.kind == "cgroup" && listed(m.options, controller)
	}
	return m.kind == "cgroup2"
}

func listed(commaSeparated, word string) bool {
	return slices.Contains(strings.Split(commaSeparated, ","), word)
}
