package prompt

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A tag is one {{ expression }}, {% statement %} or {# comment #}, with the text before it.
type tag struct {
	before string // with white space control applied
	kind   byte   // '{', '%' or '#'; 0 at the end of the template
	items  []item
	line   int // where the tag starts, from 1
}

// A scanner cuts a template into tags by the rules of Jinja with trim_blocks and lstrip_blocks.
// The engine's own rules let a tag trim text that another tag stands between.
type scanner struct {
	rest      string
	line      int
	lineStart bool // rest begins a line
}

var (
	anyTag = regexp.MustCompile(`\{[{%#]`)
	endRaw = regexp.MustCompile(`\{%[-+]?\s*endraw\b`)

	closers = map[byte]string{'{': "}}", '%': "%}", '#': "#}"}
)

func scan(source string) ([]tag, error) {
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	s := scanner{rest: strings.TrimSuffix(source, "\n"), line: 1, lineStart: true}
	var tags []tag
	for opener := anyTag; ; {
		t, err := s.next(opener)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", t.line, err)
		}
		if tags = append(tags, t); t.kind == 0 {
			return tags, nil
		}
		if opener = anyTag; t.keyword() == "raw" {
			opener = endRaw
		}
	}
}

func (t tag) keyword() string {
	if t.kind != '%' {
		return ""
	}
	return at(t.items, 0).text
}

func (s *scanner) next(opener *regexp.Regexp) (t tag, err error) {
	found := opener.FindStringIndex(s.rest)
	if found == nil {
		return tag{before: s.rest, line: s.line}, nil
	}
	lineStart := s.lineStart
	t.before = s.take(found[0])
	t.line = s.line
	t.kind = s.take(2)[1]
	t.before = trimBefore(t.before, t.kind, s.sign(), lineStart)
	if t.kind == '#' {
		err = s.skipComment()
	} else {
		t.items, err = s.items(closers[t.kind], 0)
	}
	if err == nil {
		s.close(t)
	}
	return t, err
}

func (s *scanner) take(n int) string {
	taken := s.rest[:n]
	if n > 0 {
		s.rest, s.lineStart = s.rest[n:], taken[n-1] == '\n'
		s.line += strings.Count(taken, "\n")
	}
	return taken
}

func (s *scanner) skipSpace() {
	s.take(len(s.rest) - len(strings.TrimLeftFunc(s.rest, isSpace)))
}

// sign takes the - or + next to a tag's delimiter, if there is one.
func (s *scanner) sign() string {
	if strings.HasPrefix(s.rest, "-") || strings.HasPrefix(s.rest, "+") {
		return s.take(1)
	}
	return ""
}

func (s *scanner) skipComment() error {
	n := strings.Index(s.rest, "#}")
	if n < 0 {
		return errors.New("a comment is not closed")
	}
	if n > 0 && (s.rest[n-1] == '-' || s.rest[n-1] == '+') {
		n--
	}
	s.take(n)
	return nil
}

// close takes a tag's closing delimiter and the white space that it trims.
func (s *scanner) close(t tag) {
	sign := s.sign()
	s.take(2)
	if sign == "-" {
		s.skipSpace()
	} else if sign == "" && t.kind != '{' && t.keyword() != "raw" && strings.HasPrefix(s.rest, "\n") {
		s.take(1)
	}
}

func trimBefore(text string, kind byte, sign string, lineStart bool) string {
	if sign == "-" {
		return strings.TrimRightFunc(text, isSpace)
	}
	indent := strings.LastIndexByte(text, '\n') + 1
	if sign == "" && kind != '{' && (indent > 0 || lineStart) && strings.TrimFunc(text[indent:], isSpace) == "" {
		return text[:indent]
	}
	return text
}
