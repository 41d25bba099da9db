package sample

import "slices"

// State is what one generation carries from token to token.
type State struct {
	params Params
	used   []use // distinct tokens generated; empty without penalties
}

type use struct {
	token, count int32
	logit        float32 // the model's own, while the row holds the penalized one
}

// NewState starts a generation, with room for the given number of tokens. p must be valid.
func NewState(p Params, tokens int) *State {
	if !p.penalizes() {
		tokens = 0
	}
	return &State{params: p, used: make([]use, 0, tokens)}
}

// Accept records a generated token for the penalties.
func (st *State) Accept(token int32) {
	if !st.params.penalizes() {
		return
	}
	if i := slices.IndexFunc(st.used, func(u use) bool { return u.token == token }); i >= 0 {
		st.used[i].count++
		return
	}
	st.used = append(st.used, use{token: token, count: 1})
}

func (st *State) penalize(logits []float32) {
	p := st.params
	repeat, presence, frequency := float32(p.repeat()), float32(p.PresencePenalty), float32(p.FrequencyPenalty)
	for i := range st.used {
		u := &st.used[i]
		u.logit = logits[u.token]
		scaled := u.logit * repeat
		if u.logit > 0 {
			scaled = u.logit / repeat
		}
		logits[u.token] = scaled - (presence + frequency*float32(u.count))
	}
}

func (st *State) restore(logits []float32) {
	for _, u := range st.used {
		logits[u.token] = u.logit
	}
}
