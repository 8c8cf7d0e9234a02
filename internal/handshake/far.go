package handshake

import (
	"context"
	"time"
)

// A peer at a loopback address may be behind a tunnel. A busy machine makes some round trips
// long too, so the dialer times more of them, until one is short or the long ones are enough.
const (
	farTrip = 4 * time.Millisecond
	// Each counts for at most longTrip, unless it is so long that another would cost too much.
	longTrip, enoughTrips, dearTrip = 25 * time.Millisecond, 100 * time.Millisecond, 400 * time.Millisecond
)

// trip is echoed by the listener if it says Again, and else has the dialer's finding.
type trip struct {
	Again bool `json:"again,omitempty"`
	Far   bool `json:"far,omitempty"`
}

// judge adds a round trip to the sum of the earlier ones, and says what follows.
func judge(sum *time.Duration, last time.Duration) trip {
	*sum += min(last, longTrip)
	far := last >= farTrip && (*sum >= enoughTrips || last >= dearTrip)
	return trip{Again: last >= farTrip && !far, Far: far}
}

// timeTrips reports whether the path is long. The dialer gives the round trip of the hellos.
func (g *greeting) timeTrips(ctx context.Context, last time.Duration) (far bool, err error) {
	if !g.dialer {
		return g.echoTrips(ctx)
	}
	for sum := time.Duration(0); ; {
		start, mine := time.Now(), judge(&sum, last)
		if err := g.talk.send(ctx, step{Trip: &mine}); err != nil || !mine.Again {
			return mine.Far, err
		} else if _, err := g.nextTrip(ctx); err != nil {
			return false, err
		}
		last = time.Since(start)
	}
}

// echoTrips is the listener's part, for as many trips as judge can ask for.
func (g *greeting) echoTrips(ctx context.Context) (far bool, err error) {
	for range enoughTrips/farTrip + 1 {
		theirs, err := g.nextTrip(ctx)
		if err != nil {
			return false, err
		} else if !theirs.Again {
			return theirs.Far, nil
		} else if err := g.talk.send(ctx, step{Trip: theirs}); err != nil {
			return false, err
		}
	}
	return false, errHandshake
}

func (g *greeting) nextTrip(ctx context.Context) (*trip, error) {
	return expect(ctx, g.talk, func(s *step) *trip { return s.Trip })
}
