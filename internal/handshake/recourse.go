package handshake

import (
	"context"
	"time"
)

const moveTimeout = Timeout * 2 / 5

// recourse is what is left to try if a move fails.
type recourse int

const (
	noRecourse recourse = iota
	anotherMove
	stayOnTCP
)

// recourse looks through the providers that come after the one being tried. common returns
// the index of a name's choice, or -1 if it cannot be used.
func (h *Host) recourse(trying int, rest []string, common func(string) int) (r recourse) {
	for _, name := range rest {
		if i := common(name); i >= 0 && h.Choices[i].Name == h.Meeting.Name {
			return stayOnTCP
		} else if i >= 0 && i != trying {
			r = anotherMove
		}
	}
	return r
}

// limit returns how long a move may take. The rest of the time is for the recourse, or for telling the peer why.
func (r recourse) limit(ctx context.Context, began time.Time) time.Duration {
	left := Timeout - time.Since(began) // at the listener
	if deadline, ok := ctx.Deadline(); ok {
		left = min(left, time.Until(deadline))
	}
	if r == noRecourse {
		return left * 4 / 5
	}
	return min(moveTimeout, left/2)
}
