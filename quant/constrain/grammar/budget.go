package grammar

// PartCost is the steps that an Expr is charged. That is more than it takes, so that a Budget
// bounds memory as well as time.
const PartCost = 32

// A Budget is the work that front ends may do for one constraint, in steps of about the time
// that a Machine's take. All its schemas and patterns draw on it.
type Budget struct{ steps, spent int }

// NewBudget returns a Budget of so many steps.
func NewBudget(steps int) *Budget { return &Budget{steps: steps} }

// FullBudget returns the largest Budget, which is also the work that a Machine does at once.
func FullBudget() *Budget { return NewBudget(maxWork) }

// Spend returns ErrTooLarge once the Budget has run out.
func (b *Budget) Spend(steps int) error {
	if b.spent += steps; b.spent > b.steps {
		return Errorf(ErrTooLarge, "it takes over %d steps to compile; make it smaller, give fewer tools, "+
			"or use fewer of oneOf, anyOf, not and if together", b.steps)
	}
	return nil
}
