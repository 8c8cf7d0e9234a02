package link

import (
	"unsafe"

	"github.com/weft/weft/internal/work"
)

// Status describes a received message. Package weft's has the same fields in the same places.
// It is in two parts so that Recv can return each in registers.
type Status struct {
	Gist
	Extras
}

// Gist is what every message has.
type Gist struct {
	From *Peer
	Tag  uint64
	N    int
}

// Extras are what some have.
type Extras struct {
	Data  uint64
	marks uint64
}

type marks struct {
	hasData bool
	ref     work.Ref
}

// StatusOf returns that of a receive's completion.
func StatusOf(c *work.Completion) Status {
	s := Status{Gist{PeerOf(c.From), c.Tag, c.N}, Extras{Data: c.Data}}
	if c.HasData || c.Ref != (work.Ref{}) {
		*(*marks)(unsafe.Pointer(&s.marks)) = marks{c.HasData, c.Ref}
	}
	return s
}
