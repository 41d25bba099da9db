package draft

// A ballot elects a next token from the matches of a search. It keeps only the few
// strongest candidates, since a long match outweighs any number of short ones.
type ballot struct {
	candidates [4]candidate
	total      float32
	recalled   bool // the votes now come from earlier jobs
}

type candidate struct {
	token        int32
	weight       float32
	score, votes int // of its best matches
	recalled     bool
}

// voteWeights has the weight of a match by its score.
var voteWeights = func() (w [tailBytes + mostTokens + 1]float32) {
	w[0] = 1
	for score := 1; score < len(w); score++ {
		w[score] = w[score-1] * 3
	}
	return w
}()

func (b *ballot) vote(token int32, score int) {
	weight := voteWeights[score]
	b.total += weight
	c := b.place(token)
	if c.token != token {
		if weight < c.weight {
			return
		}
		*c = candidate{token: token}
	}
	c.weight += weight
	if score > c.score {
		c.score, c.votes = score, 0
	}
	if score == c.score {
		c.votes, c.recalled = c.votes+1, b.recalled
	}
}

// place returns the token's candidate, or else the weakest.
func (b *ballot) place(token int32) *candidate {
	weakest := &b.candidates[0]
	for i := range b.candidates {
		c := &b.candidates[i]
		if c.token == token {
			return c
		}
		if c.weight < weakest.weight {
			weakest = c
		}
	}
	return weakest
}

// winner has no weight if nothing matched.
func (b *ballot) winner() (best candidate) {
	for _, c := range b.candidates {
		if c.weight >= best.weight {
			best = c
		}
	}
	return best
}
