package logfile

import (
	"cmp"
	"slices"
)

// maxRuns is the most pieces that a ring can have in its file.
const maxRuns = 28

// A Ring says where a replica's file keeps each position.
type Ring struct {
	Capacity int64
	Shift    int64 // how far into the ring Origin falls
	Runs     []Run // the pieces of the file that make up the ring, in its order; nil if that is the file's
}

// A Run is Len bytes of a file.
type Run struct{ Off, Len int64 }

// CapacityOf returns the length of the ring that fits in a file.
func CapacityOf(fileSize int64) int64 { return (fileSize - HeaderSize) &^ (Align - 1) }

// Locate returns the offset in the file of pos, and how many of the n bytes from
// there are next to each other.
func (r *Ring) Locate(pos, n int64) (off, run int64) {
	at := (pos - Origin + r.Shift) % r.Capacity
	for _, piece := range r.Runs {
		if at < piece.Len {
			return piece.Off + at, min(n, piece.Len-at)
		}
		at -= piece.Len
	}
	return HeaderSize + at, min(n, r.Capacity-at)
}

// Grown returns a ring of a greater capacity, in which the positions from head to end are where they were.
// If that would have too many pieces, it returns r.
func (r *Ring) Grown(capacity, head, end int64) Ring {
	switch {
	case capacity <= r.Capacity:
		return *r
	case head == end || r.Capacity == 0:
		return Ring{Capacity: capacity}
	}
	var runs []Run
	for pos, end := head, min(end, head+r.Capacity); pos < end; {
		off, n := r.Locate(pos, end-pos)
		runs, pos = append(runs, Run{off, n}), pos+n
	}
	runs = append(runs, gaps(runs, HeaderSize+capacity)...)

	first := slices.IndexFunc(runs, func(r Run) bool { return r.Off == HeaderSize })
	grown := Ring{Capacity: capacity, Shift: capacity - (head-Origin)%capacity}
	for _, run := range runs[first:] {
		grown.Shift += run.Len
	}
	grown.Shift %= capacity
	for _, run := range slices.Concat(runs[first:], runs[:first]) {
		if last := len(grown.Runs) - 1; last >= 0 && grown.Runs[last].end() == run.Off {
			grown.Runs[last].Len += run.Len
		} else {
			grown.Runs = append(grown.Runs, run)
		}
	}
	if len(grown.Runs) > maxRuns {
		return *r
	} else if len(grown.Runs) == 1 {
		grown.Runs = nil
	}
	return grown
}

func (r Run) end() int64 { return r.Off + r.Len }

func byOffset(runs []Run) []Run {
	return slices.SortedFunc(slices.Values(runs), func(a, b Run) int { return cmp.Compare(a.Off, b.Off) })
}

// gaps returns what the runs leave of a file, beginning after the last of them.
func gaps(runs []Run, size int64) []Run {
	var before, after []Run
	at := int64(HeaderSize)
	for _, run := range append(byOffset(runs), Run{Off: size}) {
		if gap := (Run{at, run.Off - at}); gap.Len > 0 && at > runs[len(runs)-1].Off {
			after = append(after, gap)
		} else if gap.Len > 0 {
			before = append(before, gap)
		}
		at = run.end()
	}
	return append(after, before...)
}

// valid reports whether the ring uses each byte of its capacity once.
func (r *Ring) valid() bool {
	at := int64(HeaderSize)
	for _, run := range byOffset(r.Runs) {
		if run.Off != at || run.Len <= 0 || run.Len > HeaderSize+r.Capacity-at || run.Len%Align != 0 {
			return false
		}
		at = run.end()
	}
	return r.Shift >= 0 && r.Shift < r.Capacity && r.Shift%Align == 0 && len(r.Runs) <= maxRuns && (r.Runs == nil || at == HeaderSize+r.Capacity)
}
