package iwarp

import (
	"math/bits"

	"github.com/weft/weft/internal/race"
)

// Large buffers are borrowed only while they hold something, so that an idle
// connection has none. There is a pool for each power of two.
var pools [bits.UintSize]race.Pool

const minBuffer = 4 << 10

// borrow returns a buffer of at least n bytes.
func borrow(n int) *[]byte {
	class := bits.Len(uint(max(n, minBuffer) - 1))
	if b, ok := pools[class].Get().(*[]byte); ok {
		return b
	}
	b := make([]byte, 1<<class)
	return &b
}

// giveBack returns *b to its pool, if it is a buffer, and clears it.
func giveBack(b **[]byte) {
	if *b != nil {
		pools[bits.Len(uint(len(**b)-1))].Put(*b)
		*b = nil
	}
}

// fifo is a queue that grows on demand. The zero value is empty.
type fifo[T any] struct {
	items    []T // a power of two of them
	first, n int
}

func (f *fifo[T]) at(i int) *T { return &f.items[(f.first+i)&(len(f.items)-1)] }

func (f *fifo[T]) push(v T) { *f.add() = v }

// add returns a new last item, which is zero. Filling that in is quicker than push.
func (f *fifo[T]) add() *T {
	if f.n == len(f.items) {
		items := make([]T, max(4, 2*f.n))
		for i := range f.n {
			items[i] = *f.at(i)
		}
		f.items, f.first = items, 0
	}
	f.n++
	return f.at(f.n - 1)
}

func (f *fifo[T]) pop() (v T) {
	v, *f.at(0) = *f.at(0), v
	f.first = (f.first + 1) & (len(f.items) - 1)
	f.n--
	return v
}

func (f *fifo[T]) popLast() (v T) {
	f.n--
	v, *f.at(f.n) = *f.at(f.n), v
	return v
}
