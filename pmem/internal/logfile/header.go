// Package logfile is the format of one replica of a log: its encoders, its
// decoders, and the search for its end. It only ever reads a file.
// docs/log-format.md specifies the format.
package logfile

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
)

const (
	// Version is the format that this package writes. It reads version 1 too, which is the same with no annex.
	Version = 2
	// HeaderSize is the length of the header: two pages with the same contents.
	HeaderSize = 2 * pageSize
	// Origin is the position of a log's first record, so that until the ring
	// wraps a position is an offset in the file.
	Origin = HeaderSize
	// MinSize is the length of the smallest file that can hold a log.
	MinSize = HeaderSize + pageSize
	// MaxTerms is how many of its latest writers a log remembers.
	MaxTerms = 24

	pageSize    = 4096
	slotSize    = 512
	termsAt     = 72
	annexAt     = termsAt + 16*MaxTerms // in a slot: the length of its annex, and the checksum
	annexSize   = (MarkAt - pageSize - 3*slotSize) / 2
	maxPosition = 1 << 62
	flagFilling = 1
	magic       = "weft-log"
	label       = magic + "\x02\x00\x00\x00"
)

// The reasons for which a file is refused.
var (
	ErrNotLog  = errors.New("not a log")
	ErrCorrupt = errors.New("log corrupt")
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// A Term says that one writer appended the records from Start to the next term.
type Term struct {
	Start  int64
	Writer uint64
}

// State is what a replica's header says. Head <= Committed <= Horizon <= Head+Capacity.
type State struct {
	ID        [16]byte // the same in all replicas of a log
	Salt      uint64   // likewise; unknown to whoever supplies the records' data
	Head      int64    // the oldest record kept
	Committed int64    // every record before this was durable on all replicas
	Horizon   int64    // no record reaches past this
	Filling   bool     // recovery has not finished copying to this replica
	Terms     []Term   // oldest first
	Ring               // this replica's own
	Roster
}

// NewState returns the state of a new, empty log, less its ring and its roster.
func NewState() State {
	s := State{Salt: Random(), Head: Origin, Committed: Origin, Horizon: Origin}
	_, _ = rand.Read(s.ID[:]) // it cannot fail
	return s
}

// Random returns a number that nobody can guess.
func Random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // it cannot fail
	return le.Uint64(b[:])
}

// WriterAt returns who wrote the record at pos, if the log remembers.
func (s *State) WriterAt(pos int64) (writer uint64, known bool) {
	for i := len(s.Terms) - 1; i >= 0; i-- {
		if s.Terms[i].Start <= pos {
			return s.Terms[i].Writer, true
		}
	}
	return 0, false
}

// LastTerm returns the latest writer's term, or a zero one.
func (s *State) LastTerm() Term {
	if len(s.Terms) == 0 {
		return Term{}
	}
	return s.Terms[len(s.Terms)-1]
}

// WithTerm returns the terms that follow when t begins. It does not change s.
func (s *State) WithTerm(t Term) []Term {
	return append(slices.Clone(s.Terms[max(0, len(s.Terms)+1-MaxTerms):]), t)
}

// Fits reports whether a header has room for s.
func (s *State) Fits() bool { return len(s.appendAnnex(nil)) <= annexSize }

func (s *State) encode(slot, annex []byte, seq uint64) {
	clear(slot)
	clear(annex)
	n := len(s.appendAnnex(annex[:0]))
	le.PutUint32(slot[annexAt:], uint32(n))
	le.PutUint32(slot[annexAt+4:], crc32.Checksum(annex[:n], castagnoli))
	le.PutUint64(slot, seq)
	copy(slot[8:], s.ID[:])
	le.PutUint64(slot[24:], s.Salt)
	for i, v := range [...]int64{s.Capacity, s.Head, s.Committed, s.Horizon} {
		le.PutUint64(slot[32+8*i:], uint64(v))
	}
	if s.Filling {
		le.PutUint32(slot[64:], flagFilling)
	}
	le.PutUint32(slot[68:], uint32(len(s.Terms)))
	for i, t := range s.Terms {
		le.PutUint64(slot[termsAt+16*i:], uint64(t.Start))
		le.PutUint64(slot[termsAt+16*i+8:], t.Writer)
	}
	le.PutUint32(slot[slotSize-4:], crc32.Checksum(slot[:slotSize-4], castagnoli))
}

// decodeState returns a sequence number of 0 for a slot that holds no state.
func decodeState(slot, annex []byte) (s State, seq uint64) {
	flags, terms := le.Uint32(slot[64:]), le.Uint32(slot[68:])
	if le.Uint32(slot[slotSize-4:]) != crc32.Checksum(slot[:slotSize-4], castagnoli) || flags&^flagFilling != 0 || terms > MaxTerms {
		return State{}, 0
	}
	n := le.Uint32(slot[annexAt:])
	if n > annexSize || le.Uint32(slot[annexAt+4:]) != crc32.Checksum(annex[:n], castagnoli) {
		return State{}, 0
	}
	valid := true
	number := func(at int, least int64) int64 {
		v := int64(le.Uint64(slot[at:]))
		valid = valid && v >= least && v < maxPosition && v%Align == 0
		return v
	}
	s = State{ID: [16]byte(slot[8:]), Salt: le.Uint64(slot[24:]), Filling: flags != 0}
	s.Capacity = number(32, MinSize-HeaderSize)
	s.Head = number(40, Origin)
	s.Committed = number(48, s.Head)
	s.Horizon = number(56, s.Committed)
	least := int64(Origin)
	for i := range int(terms) {
		t := Term{Start: number(termsAt+16*i, least), Writer: le.Uint64(slot[termsAt+16*i+8:])}
		s.Terms, least = append(s.Terms, t), t.Start+1
	}
	valid = valid && (n == 0 || s.parseAnnex(annex[:n]))
	if seq = le.Uint64(slot); !valid || seq >= maxPosition || s.Horizon-s.Head > s.Capacity || terms == 0 && s.Horizon != Origin {
		return State{}, 0
	}
	return s, seq
}

// A Header is the image of the first HeaderSize bytes of a file. Each of its two
// pages has a label and two slots, each with its annex. A new state goes into the slot that the last
// one did not use, in both pages: a torn write leaves the last state, and damage
// to one page loses nothing.
type Header struct {
	State
	seq   uint64 // 0 until the file has a state
	image []byte
}

// places returns where a page keeps the state with a sequence number.
func places(image []byte, page int, seq uint64) (slot, annex []byte) {
	p, i := image[page*pageSize:], int(seq%2)
	return p[slotSize+i*slotSize:][:slotSize:slotSize], p[3*slotSize+i*annexSize:][:annexSize:annexSize]
}

// DecodeHeader takes ownership of image, which has HeaderSize bytes. The header
// of a file whose first state has yet to be written whole is Blank.
func DecodeHeader(image []byte) (*Header, error) {
	h := &Header{image: image}
	labels := 0
	for page := range 2 {
		p := image[page*pageSize:]
		if string(p[:len(magic)]) != magic {
			continue
		}
		switch v := le.Uint32(p[len(magic):]); {
		case v > Version:
			return nil, versionError(v)
		case v > 0:
			labels++
		}
	}
	for i := range 4 {
		if s, seq := decodeState(places(image, i/2, uint64(i))); seq > h.seq && seq%2 == uint64(i%2) {
			h.State, h.seq = s, seq
		}
	}
	switch {
	case labels > 0 && h.seq > 0, h.seq == 0 && h.unused(labels == 2):
		return h, nil
	case labels > 0:
		return nil, errNoState
	}
	return nil, errForeign
}

var (
	errForeign = fmt.Errorf("%w: it has other contents; give a log a new or zeroed file", ErrNotLog)
	errNoState = fmt.Errorf("%w: both copies of its header are unreadable; %s", ErrCorrupt, replace)
)

const replace = "put a new file in its place, to be filled from another replica"

type versionError uint32

func (v versionError) Error() string {
	return fmt.Sprintf("it is a log of format version %d, and this release knows versions up to %d; upgrade weft", uint32(v), Version)
}

func (versionError) Unwrap() []error { return []error{ErrNotLog, errors.ErrUnsupported} }

// unused reports whether the image is zeros, but for what an interrupted creation
// leaves: parts of the labels or, once those are whole, parts of the first state.
func (h *Header) unused(labelled bool) bool {
	rest := bytes.Clone(h.image)
	for page := range 2 {
		for i, b := range rest[page*pageSize:][:len(label)] {
			if b == label[i] || i == len(magic) && b < Version {
				rest[page*pageSize+i] = 0
			}
		}
		if slot, annex := places(rest, page, 1); labelled {
			clear(slot)
			clear(annex)
		}
	}
	return allZero(rest)
}

func allZero(b []byte) bool { return len(b) == 0 || b[0] == 0 && bytes.Equal(b[1:], b[:len(b)-1]) }

// Blank reports whether the file has no state yet.
func (h *Header) Blank() bool { return h.seq == 0 }

// Whole reports whether both pages have the label and the latest state.
func (h *Header) Whole() bool {
	slot, annex := places(h.image, 1, h.seq)
	return h.labelled() && h.has(slot, annex)
}

// has reports whether these are the bytes of the latest state in the first page.
func (h *Header) has(slot, annex []byte) bool {
	s, a := places(h.image, 0, h.seq)
	n := min(le.Uint32(s[annexAt:]), annexSize)
	return bytes.Equal(s, slot) && bytes.Equal(a[:n], annex[:n])
}

func (h *Header) labelled() bool {
	named := func(p []byte) bool { return string(p[:len(magic)]) == magic && le.Uint32(p[len(magic):]) > 0 }
	return named(h.image) && named(h.image[pageSize:])
}

// Holds reports whether writing s would add nothing.
func (h *Header) Holds(s State) bool {
	slot, annex := make([]byte, slotSize), make([]byte, annexSize)
	s.encode(slot, annex, h.seq)
	return !h.Blank() && h.Whole() && h.has(slot, annex)
}

// Current reports whether both pages are labelled with this version.
func (h *Header) Current() bool {
	return string(h.image[:len(label)]) == label && string(h.image[pageSize:][:len(label)]) == label
}

// Label adds the labels, and returns the image to write. They must be durable before
// the file gets a state of this version. Otherwise a crash could leave what looks like
// somebody else's file, or a state that an earlier release would misread.
func (h *Header) Label() []byte {
	copy(h.image, label)
	copy(h.image[pageSize:], label)
	return h.image[:MarkAt]
}

// Update makes s the state, which must fit, and returns the image to write. That must
// be durable before the next Update.
func (h *Header) Update(s State) []byte {
	h.State = s
	h.seq++
	for page := range 2 {
		slot, annex := places(h.image, page, h.seq)
		s.encode(slot, annex, h.seq)
	}
	return h.Label()
}

// Image returns the bytes that DecodeHeader takes.
func (h *Header) Image() []byte { return h.image }
