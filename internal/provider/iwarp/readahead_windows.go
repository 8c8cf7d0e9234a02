package iwarp

import "github.com/weft/weft/internal/wait"

// aheadSize holds what follows the first frame of a batch.
const aheadSize = 1 << 20

// readAhead spares Winsock calls in bulk transfers, at the price of a copy. The
// receiver asks for one frame at a time, since only its header says where it goes:
// 16 calls for a batch. So a read that is likely to be followed by more also takes
// all else that the socket has, into a buffer that is held only until it is used up.
type readAhead struct {
	socket
	wake   chan<- struct{}
	buffer *[]byte
	rest   []byte // of buffer: received and not yet read
	full   bool   // the socket's last read filled the caller's room
}

func (r *readAhead) read(a, b []byte) (n int, err error) {
	switch {
	case len(r.rest) > 0:
		n = r.take(a)
		return n + r.take(b), nil
	case len(b) == 0 && !r.full:
		n, err = r.socket.read(a, nil)
	default:
		r.buffer = borrow(aheadSize)
		n, err = r.socket.read(a, *r.buffer)
		r.rest = (*r.buffer)[:max(n-len(a), 0)]
		n = min(n, len(a)) + r.take(b)
	}
	r.full = n == len(a)+len(b)
	return n, err
}

func (r *readAhead) take(b []byte) int {
	n := copy(b, r.rest)
	if r.rest = r.rest[n:]; len(r.rest) == 0 {
		r.rest = nil
		giveBack(&r.buffer)
	}
	return n
}

func (r *readAhead) arm(read, write bool) {
	if read && len(r.rest) > 0 {
		wait.Signal(r.wake)
		return
	}
	r.socket.arm(read, write)
}

func (r *readAhead) close() {
	r.rest = nil
	giveBack(&r.buffer)
	r.socket.close()
}
