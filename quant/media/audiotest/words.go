package audiotest

import (
	"strings"
	"unicode"
)

func words(text string) []string {
	return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// WordErrors returns the words to change, add or remove to turn got into want, as a share of
// want's. Case and punctuation do not count.
func WordErrors(want, got string) float64 {
	a, b := words(want), words(got)
	costs := make([]int, len(b)+1)
	for j := range costs {
		costs[j] = j
	}
	for i, word := range a {
		diagonal := costs[0]
		costs[0] = i + 1
		for j, other := range b {
			if word != other {
				diagonal++
			}
			diagonal, costs[j+1] = costs[j+1], min(diagonal, costs[j+1]+1, costs[j]+1)
		}
	}
	return float64(costs[len(b)]) / float64(max(len(a), 1))
}
