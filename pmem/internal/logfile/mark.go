package logfile

import "hash/crc32"

const (
	// MarkSize is the length of a Mark.
	MarkSize = 16
	// MarkAt is its offset, past the part of the header that a writer writes.
	MarkAt = HeaderSize - 32
)

// A Mark says how far a log is committed, between two updates of its header. It is never flushed:
// one that is found is true, and one that is lost was only an earlier proof.
//
//	0          8          12         16
//	| position | low half | CRC of the log's salt,
//	|          | of seq   | and of 0..12
type Mark [MarkSize]byte

// Mark returns the mark for a position, which holds until the next Update.
func (h *Header) Mark(committed int64) (m Mark) {
	le.PutUint64(m[:], uint64(committed))
	le.PutUint32(m[8:], uint32(h.seq))
	var salted [8 + 12]byte
	le.PutUint64(salted[:], h.Salt)
	copy(salted[8:], m[:])
	le.PutUint32(m[12:], crc32.Checksum(salted[:], castagnoli))
	return m
}

// Marked returns a mark's position, and whether it is a mark for this header.
func (h *Header) Marked(m Mark) (pos int64, ok bool) {
	pos = int64(le.Uint64(m[:]))
	return pos, m == h.Mark(pos) && pos >= h.Committed && pos <= h.Horizon && pos%Align == 0
}

// Confirmed returns Committed, or the position of the mark that was read with the header.
func (h *Header) Confirmed() int64 {
	if pos, ok := h.Marked(Mark(h.image[MarkAt:])); ok {
		return pos
	}
	return h.Committed
}
