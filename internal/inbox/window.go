package inbox

// WideWindow is what a sender on a long path may have waiting by default, once it has shown the need.
// It is enough for the 4 MiB that Linux lets TCP have on its way, in messages from about 100 bytes up.
const WideWindow = 16 << 20

// widening is a Sender's part in a window that grows.
type widening struct {
	base, widest int
	returned     int  // credit, since the window was last the base
	crowded      bool // the peer is to hear that it is
}

// Far says that the peer is at the end of a long path, and may have a window of up to widest.
func (s *Sender) Far(widest int) { s.base, s.widest = s.window, max(widest, s.window) }

// Widen follows Return. It returns how much more credit the peer is to have, if it has sent
// enough to need it and the program is keeping up. Wide windows take at most a quarter of a budget.
func (s *Sender) Widen() (more int) {
	if s.window >= s.widest || s.returned < s.window/4 || s.Space() < s.window/2 {
		return 0
	}
	if more = s.widest - s.window; s.in.limit > 0 && s.in.reserved+more > s.in.limit/4 {
		return 0
	}
	s.resize(more)
	return more
}

// Narrow takes back what Widen gave, and reports whether the peer had that to give.
func (s *Sender) Narrow(less uint64) bool {
	if s.widest == 0 || less > uint64(max(min(s.window-s.base, s.room), 0)) {
		return false
	}
	s.returned = 0
	s.resize(-int(less))
	return true
}

func (s *Sender) resize(by int) {
	s.window, s.room, s.in.reserved = s.window+by, s.room+by, s.in.reserved+by
	s.tellAt = worthTelling(s.window)
}

// nudge tells a blocked peer that a receive is waiting, if that may let it go on: by giving it
// credit, or having it send shorter heads.
func (s *Sender) nudge() bool {
	s.crowded = s.widest > 0 && s.Space() <= s.window/2+MessageCost && s.Allows(min(s.window/4, 256<<10))
	if s.owed > 0 || s.crowded {
		s.wire.Freed()
	}
	return s.owed > 0 || s.crowded
}

// Crowded reports whether the next Credit is to say that unreceived messages hold up a receive.
func (s *Sender) Crowded() bool { return s.crowded }
