package work

// Envelope is what goes with a message besides its bytes.
type Envelope struct {
	Tag, Data uint64
	// Ref is the caller's name for a call, on its request if Asks is set, and else on its answer.
	Ref           Ref
	HasData, Asks bool
}

// Answers reports whether the message is an answer.
func (e *Envelope) Answers() bool { return !e.Asks && e.Ref != Ref{} }

// Bare reports whether there is only a tag.
func (e *Envelope) Bare() bool { return !e.HasData && e.Ref == Ref{} }

// Ref names a call, or a message that has been claimed. It has 48 bits, so that a Completion
// still fits a cache line. Package weft's is laid out alike.
type Ref struct{ low, middle, high uint16 }

// ClaimBit is set in the number of a claim. Those of calls lie between it and 0.
const ClaimBit = 1 << 47

// RefOf returns the Ref with a number.
func RefOf(n uint64) Ref { return Ref{uint16(n), uint16(n >> 16), uint16(n >> 32)} }

// Number undoes RefOf.
func (r Ref) Number() uint64 { return uint64(r.low) | uint64(r.middle)<<16 | uint64(r.high)<<32 }
