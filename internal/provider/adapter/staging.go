package adapter

const cacheLine = 64

// chunk is registered memory from which requests take pieces, one after another. It starts again once all are back.
type chunk struct {
	bytes        []byte
	key          uint32
	used, pieces int
	borrowed     bool
}

// chunks cuts b into n.
func (b block) chunks(from, n int) []*chunk {
	size := (len(b.Bytes) - from) / max(n, 1) &^ (cacheLine - 1)
	made, all := make([]chunk, n), make([]*chunk, n)
	for i := range made {
		made[i], all[i] = chunk{bytes: b.Bytes[from+i*size:][:size:size], key: b.keys.Local}, &made[i]
	}
	return all
}

// staging is where packets are built, and what is not registered is copied.
type staging struct {
	current  *chunk
	idle     []*chunk // the connection's own
	most     int      // the length of a chunk
	lender   *group   // or nil
	borrowed int
	moved    bool // to another chunk, so that a completion is needed to free the last
}

func newStaging(own []*chunk, lender *group) staging {
	return staging{current: own[0], idle: own[1:], most: len(own[0].bytes), lender: lender}
}

// fits reports whether there is room for a piece of n bytes, if need be in another chunk.
func (s *staging) fits(n int) bool {
	if (s.current.used+cacheLine-1)&^(cacheLine-1)+n <= s.most {
		return true
	}
	s.moved = true
	return s.another()
}

func (s *staging) another() bool {
	var next *chunk
	if n := len(s.idle); n > 0 {
		next, s.idle = s.idle[n-1], s.idle[:n-1]
	} else if s.lender != nil && s.borrowed < maxBorrowed {
		next = s.lender.borrow()
	}
	if next == nil {
		return false
	} else if s.current = next; next.borrowed {
		s.borrowed++
	}
	return true
}

// take returns n bytes that fit, which lie in the current chunk.
func (s *staging) take(n int) []byte {
	c := s.current
	start := (c.used + cacheLine - 1) &^ (cacheLine - 1)
	c.used, c.pieces = start+n, c.pieces+1
	return c.bytes[start:c.used:c.used]
}

// extend returns the last piece, which has so many bytes, with n more. It returns nil if they do not fit.
func (s *staging) extend(has, n int) []byte {
	c := s.current
	if c.used+n > s.most {
		return nil
	}
	c.used += n
	return c.bytes[c.used-n-has : c.used : c.used]
}

// giveBack takes back a piece of c.
func (s *staging) giveBack(c *chunk) {
	if c.pieces--; c.pieces > 0 {
		return
	}
	switch c.used = 0; {
	case c == s.current:
	case c.borrowed:
		s.borrowed--
		s.lender.repay(c)
	default:
		s.idle = append(s.idle, c)
	}
	if c = s.current; c.borrowed && c.pieces == 0 && len(s.idle) > 0 { // an idle connection keeps only its own
		s.another()
		s.borrowed--
		s.lender.repay(c)
	}
}
