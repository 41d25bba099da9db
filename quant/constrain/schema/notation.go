package schema

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pipit/pipit/quant/constrain/grammar"
)

// A Notation is a way to write JSON's values, as a model writes the arguments of a call. Numbers
// and the brackets of arrays are the same in all.
type Notation struct {
	arguments   layout // of the outermost object
	object      layout // of those within; arrays have its comma
	sorted      bool   // members are in the order of their names, whatever the case
	pythonWords bool   // None, True and False are allowed too
	apostrophes bool   // a string may stand between them
	delimiter   string // if set, strings stand between two of it, with no escapes
}

// A layout is: open, then for each member before, name, colon, value and after, then close.
type layout struct {
	open, before, colon, after, comma, close string

	bare bool // a name has no quotes unless it needs them
	raw  bool // a string has none at all; see raw.go
}

var jsonObject = layout{open: "{", colon: colon, comma: comma, close: "}"}

var (
	// JSON is {"a": "x", "b": [true]}.
	JSON = &Notation{arguments: jsonObject, object: jsonObject}
	// Python is (a="x", b=[True]).
	Python = &Notation{
		arguments: layout{open: "(", colon: "=", comma: comma, close: ")", bare: true},
		object:    jsonObject, pythonWords: true, apostrophes: true,
	}
	// XML has a parameter element for each argument, and ends the function element around them.
	XML = &Notation{
		arguments: layout{open: ">\n", before: "<parameter=", colon: ">\n", after: "\n</parameter>\n", close: "</function>", bare: true, raw: true},
		object:    jsonObject, pythonWords: true,
	}
)

// Delimited is {a:DxD,b:[true]}, where D is the delimiter.
func Delimited(delimiter string) *Notation {
	object := layout{open: "{", colon: ":", comma: ",", close: "}", bare: true}
	return &Notation{arguments: object, object: object, sorted: true, pythonWords: true, delimiter: delimiter}
}

// Opening returns the text that arguments start with.
func (n *Notation) Opening() string { return n.arguments.open }

// Delimiter returns the marker around strings, or "".
func (n *Notation) Delimiter() string { return n.delimiter }

var (
	words       = [...]string{kindNull: "null", kindTrue: "true", kindFalse: "false"}
	pythonWords = [...]string{kindNull: "None", kindTrue: "True", kindFalse: "False"}
)

func (n *Notation) wordsFor(word kind) []string {
	if n.pythonWords {
		return []string{words[word], pythonWords[word]}
	}
	return words[word:][:1]
}

// A speller is a Notation for one vocabulary.
type speller struct {
	*Notation
	quote *grammar.Expr // matches the delimiter
}

// holding matches the texts that have e in them. It is for the second operand of Minus.
func holding(e *grammar.Expr) *grammar.Expr { return grammar.Seq(grammar.Rest(), e, grammar.Rest()) }

// unescaped is what stands for itself between apostrophes.
func unescaped() *grammar.Expr {
	return grammar.Class(' ', '\''-1, '\''+1, '\\'-1, '\\'+1, utf8.MaxRune)
}

// What may follow a backslash between apostrophes, and what that stands for.
const (
	escapeLetters = `'"\nrt`
	escapedBytes  = "'\"\\\n\r\t"
)

// quoted matches the strings of a language.
func (s speller) quoted(language *grammar.Expr) *grammar.Expr {
	switch {
	case s.delimiter != "":
		return grammar.Seq(s.quote, grammar.Minus(language, holding(grammar.Literal(s.delimiter))), s.quote)
	case s.apostrophes:
		return grammar.Alt(grammar.Quoted(language), enclosed("'", grammar.And(language, grammar.Repeat(unescaped(), 0, -1)), "'"))
	}
	return grammar.Quoted(language)
}

func (s speller) anyString(n count) *grammar.Expr {
	switch {
	case s.delimiter != "":
		return s.quoted(grammar.Text(n.least, n.most))
	case s.apostrophes:
		escape := grammar.Seq(grammar.Literal(`\`), grammar.Choice(strings.Split(escapeLetters, "")))
		return grammar.Alt(grammar.AnyString(n.least, n.most), enclosed("'", grammar.Repeat(grammar.Alt(unescaped(), escape), n.least, n.most), "'"))
	}
	return grammar.AnyString(n.least, n.most)
}

// listed is quoted for a list, whose texts it can test at once.
func (s speller) listed(texts ...string) *grammar.Expr {
	if s.delimiter != "" {
		texts = slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return strings.Contains(text, s.delimiter) })
		return grammar.Seq(s.quote, grammar.Choice(texts), s.quote)
	}
	var all []string
	for _, text := range texts {
		if all = append(all, grammar.Quote(text)); s.apostrophes && !needsAny(text, `'\`) {
			all = append(all, "'"+text+"'")
		}
	}
	return grammar.Choice(all)
}

// needsAny reports whether text has a control character or one of signs.
func needsAny(text, signs string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || strings.ContainsRune(signs, r) })
}

// memberName matches the name of a member that the schema mentions.
func (s speller) memberName(l *layout, name string) *grammar.Expr {
	if l.bare && name != "" && !needsAny(name, `:=<>{}()"'`) {
		return grammar.Literal(name)
	}
	return s.listed(name)
}

// otherNames matches the names of a language.
func (s speller) otherNames(l *layout, language *grammar.Expr) *grammar.Expr {
	if !l.bare {
		return s.quoted(language)
	}
	word := grammar.Repeat(grammar.Class('a', 'z', 'A', 'Z', '0', '9', '_', '_', '-', '.', utf8.RuneSelf, utf8.MaxRune), 1, -1)
	return grammar.Alt(grammar.And(language, word), s.quoted(language))
}
