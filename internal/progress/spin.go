package progress

import (
	"context"
	"runtime"
	"time"

	"github.com/weft/weft/internal/race"
	"github.com/weft/weft/internal/wait"
)

const (
	// DefaultSpin is long enough for a parked peer to wake and answer.
	DefaultSpin = 100 * time.Microsecond
	// yieldAfter is when a spinner starts to suspect that it has the processor
	// that its peer needs; sooner in a crowd, and later in a spin that may be long.
	yieldAfter        = 15 * time.Microsecond
	crowdedYieldAfter = 2 * time.Microsecond
	maxPenalty        = 1023
	// lookAround is how often a goroutine whose spins all succeed lets others run.
	lookAround = 1024
)

// Spinners that have waited for a while count themselves. Once they hold all of
// Go's processors they take turns, which is faster and fairer than parking.
var procs, spinners race.Int32

func countProcs() { procs.Store(int32(runtime.GOMAXPROCS(0))) }

// Spinner decides whether a wait starts with a spin. Each spin that runs out
// doubles the number of waits that then park at once, and it takes many that
// succeed to make up for it. So spinning costs next to nothing where it does not pay.
type Spinner struct {
	limit         time.Duration
	stride        uint32 // polls between looks at the clock, less one
	skip, penalty uint16
	spins         uint16
}

// NewSpinner returns a spinner whose spins end after limit with nothing moving.
func NewSpinner(limit time.Duration) Spinner { return Spinner{limit: limit, stride: 63} }

// Step is the outcome of one poll.
type Step uint8

// The outcomes.
const (
	Idle    Step = iota
	Moved        // something happened, but not what is waited for
	Done         // the wait is over
	Abandon      // polling cannot end it
)

func moved(did bool) Step {
	if did {
		return Moved
	}
	return Idle
}

// Run is the spin loop. It calls poll until that is Done or Abandon, or else gives up with
// Idle. If the caller holds an engine's lock it names it, for others to have between polls.
func (s *Spinner) Run(ctx context.Context, held *Engine, poll func() Step) Step {
	var run spin
	for {
		step := poll()
		if step >= Done {
			run.end(s, step)
			return step
		}
		switch run.next(ctx, s, held, step == Moved) {
		case pollAgain:
		case letOthersIn:
			held.share()
		case letOthersRun:
			yield(held)
		case giveUp:
			run.end(s, Idle)
			return Idle
		}
	}
}

// Hold is the spin of a caller that polls a source by itself, and that nobody else could find.
// It ends where Run would let go of the lock.
type Hold struct{ run spin }

// Next follows a poll that is not Done. It returns Moved if there is to be another, and else what Run would.
func (h *Hold) Next(ctx context.Context, s *Source, step Step) Step {
	if e := s.engine; step != Abandon && e.company == 0 && !e.driven {
		switch h.run.next(ctx, &s.spinner, e, step == Moved) {
		case pollAgain:
			return Moved
		case giveUp:
			h.run.end(&s.spinner, Idle)
			return Idle
		default:
		}
	}
	h.run.end(&s.spinner, Abandon)
	return Abandon
}

// Done follows a poll that is.
func (h *Hold) Done(s *Source) { h.run.end(&s.spinner, Done) }

func yield(held *Engine) {
	if held != nil {
		held.Unlock()
		defer held.Lock()
	}
	runtime.Gosched()
}

func (s *Spinner) worthIt() bool {
	if s.skip > 0 {
		s.skip--
		return false
	}
	return s.limit > 0
}

func (s *Spinner) won() { s.penalty -= min(s.penalty, 1+s.penalty/16) }

func (s *Spinner) lost() {
	s.penalty = min(2*s.penalty+1, maxPenalty)
	s.skip = s.penalty / 2
}

// spin is one spin. It runs out when nothing has moved for the spinner's limit.
type spin struct {
	polls   uint32
	moved   bool
	counted bool // in spinners
	since   time.Duration
}

type advice uint8

const (
	pollAgain   advice = iota
	letOthersIn        // at the lock
	letOthersRun
	giveUp
)

// next follows a poll that did not end the wait.
func (s *spin) next(ctx context.Context, sp *Spinner, held *Engine, moved bool) (a advice) {
	if moved && held != nil && held.delegated {
		held.delegated = false
		return giveUp
	}
	s.polls++
	if s.moved = s.moved || moved; s.polls == 1 || s.polls&sp.stride == 0 || moved || s.counted {
		a = s.consider(ctx, sp, moved)
	}
	if a == pollAgain && held != nil && held.want.Load() != 0 {
		return letOthersIn
	}
	return a
}

func (s *spin) consider(ctx context.Context, sp *Spinner, moved bool) advice {
	others := spinners.Load()
	if s.counted {
		others--
	}
	crowded, due := others >= procs.Load(), s.polls&sp.stride == 0
	if s.polls == 1 {
		if !sp.worthIt() {
			return giveUp
		}
		sp.spins++
		due = sp.spins%lookAround == 0
	}
	switch {
	case (moved || due || crowded) && ctx.Err() != nil:
		return giveUp
	case !due && !crowded:
		return pollAgain
	case s.expired(sp, crowded):
		sp.lost()
		return giveUp
	}
	if !s.counted {
		s.counted = true
		spinners.Add(1)
	}
	if others+1 < procs.Load() {
		return pollAgain
	}
	if due {
		wait.Look() // no processor is idle, so Go's poller is not running
	}
	return letOthersRun
}

func (s *spin) expired(sp *Spinner, crowded bool) bool {
	now := wait.Now()
	if s.moved || s.since == 0 {
		s.moved, s.since = false, now
	} else if now-s.since > max(yieldAfter, sp.limit/8) || crowded && now-s.since > crowdedYieldAfter {
		wait.Yield()
	}
	return now-s.since > sp.limit
}

// end must follow a spin, however it ends.
func (s *spin) end(sp *Spinner, outcome Step) {
	if outcome == Done && s.polls > 0 {
		sp.won()
	}
	if s.counted {
		spinners.Add(-1)
	}
}
