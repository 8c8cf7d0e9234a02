package iwarp

import (
	"crypto/tls"
	"errors"
	"net"

	"github.com/weft/weft/internal/race"
)

const (
	recordSize = 16 << 10
	// sealBatch is the plaintext whose records share a system call.
	sealBatch = 15 * recordSize
	// tlsBuffer holds a batch of records, with room for their headers and tags.
	tlsBuffer = 256 << 10
)

// carrier is what crypto/tls reads and writes. During the handshake that is the
// blocking connection. Afterwards it is the buffers of a tlsSocket: crypto/tls can
// resume a read that found nothing, but never a write.
type carrier struct {
	net.Conn
	unread []byte
	sock   *tlsSocket
}

type nothingYet struct{}

func (nothingYet) Error() string   { return "nothing to read yet" }
func (nothingYet) Timeout() bool   { return true }
func (nothingYet) Temporary() bool { return true }

var errBacklog = errors.New("the peer asks for TLS key updates and does not read them")

func (c *carrier) Read(b []byte) (int, error) {
	switch {
	case len(c.unread) > 0:
		n := copy(b, c.unread)
		c.unread = c.unread[n:]
		return n, nil
	case c.sock == nil:
		return c.Conn.Read(b)
	case c.sock.readErr != nil:
		return 0, c.sock.readErr
	}
	return 0, nothingYet{}
}

func (c *carrier) Write(b []byte) (int, error) {
	s := c.sock
	if s == nil {
		return c.Conn.Write(b)
	}
	if s.out == nil {
		s.out = borrow(tlsBuffer)
		s.unsent = (*s.out)[:0]
	}
	if len(s.unsent) > 4*tlsBuffer {
		return 0, errBacklog
	}
	s.unsent = append(s.unsent, b...)
	return len(b), nil
}

// tlsSocket is a socket inside TLS. Unlike a bare one it holds bytes of its own in
// both directions, which its queue pair allows for. An idle one holds no buffer.
type tlsSocket struct {
	socket
	conn    *tls.Conn
	carrier *carrier

	in      *[]byte // behind carrier.unread
	holds   bool    // there may be something to read without the socket
	fetched bool    // bytes have come, and the last read gave none
	readErr error

	out    *[]byte // behind unsent
	unsent []byte
	vector [1][]byte
}

func newTLSSocket(raw socket, conn *tls.Conn) *tlsSocket {
	s := &tlsSocket{socket: raw, conn: conn, carrier: conn.NetConn().(*carrier), holds: true}
	s.carrier.sock = s
	return s
}

func (s *tlsSocket) read(a, b []byte) (got int, err error) {
	fetched := false
	for len(a) > 0 {
		if !s.holds {
			if fetched && got > 0 || !s.fetch() {
				break
			}
			fetched = true
		}
		n, err := s.conn.Read(a)
		if got, a = got+n, a[n:]; len(a) == 0 {
			a, b = b, nil
		}
		if err == (nothingYet{}) { //nolint:errorlint // this very value
			s.holds = false
			giveBack(&s.in)
		} else if err != nil && got == 0 {
			return 0, err
		} else if err != nil {
			break // crypto/tls will give it again
		}
	}
	s.fetched = fetched && got == 0
	return got, nil
}

// fetch reads the socket, and reports whether it had records or an error.
func (s *tlsSocket) fetch() bool {
	if s.in == nil {
		s.in = borrow(tlsBuffer)
	}
	n, err := s.socket.read(*s.in, nil)
	s.carrier.unread, s.readErr = (*s.in)[:n], err
	if s.holds = n > 0 || err != nil; !s.holds && !race.Enabled { // there each empty poll would make a buffer
		giveBack(&s.in)
	}
	return s.holds
}

// write takes nothing while earlier records are waiting for room.
func (s *tlsSocket) write(v [][]byte, _ bool) (took int, err error) {
	record := borrow(recordSize)
	defer giveBack(&record)
	var piece []byte
	for {
		if err := s.drain(); err != nil || len(s.unsent) > 0 || len(piece)+len(v) == 0 {
			return took, err
		}
		for end := took + sealBatch; took < end && len(piece)+len(v) > 0; {
			// Whole records are sealed from where they lie, and the rest gathered.
			plain := (*record)[:0:recordSize]
			if len(piece) >= recordSize {
				plain, piece = piece[:recordSize], piece[recordSize:]
			}
			for len(plain) < recordSize && len(piece)+len(v) > 0 {
				if len(piece) == 0 {
					piece, v = v[0], v[1:]
				}
				n := min(len(piece), recordSize-len(plain))
				plain, piece = append(plain, piece[:n]...), piece[n:]
			}
			if _, err := s.conn.Write(plain); err != nil {
				return took, err
			}
			took += len(plain)
		}
	}
}

// drain sends what the socket will take of the records that are waiting.
func (s *tlsSocket) drain() error {
	if len(s.unsent) == 0 {
		return nil
	}
	s.vector[0] = s.unsent
	n, err := s.socket.write(s.vector[:], false)
	if s.unsent = s.unsent[n:]; len(s.unsent) == 0 || err != nil {
		s.vector[0], s.unsent = nil, nil
		giveBack(&s.out)
	}
	return err
}

func (s *tlsSocket) unacked() (int, bool) {
	n, known := s.socket.unacked()
	return n + len(s.unsent), known
}

// closeWrite waits for close if it would cut a record short.
func (s *tlsSocket) closeWrite() {
	if len(s.unsent) == 0 {
		s.socket.closeWrite()
	}
}

func (s *tlsSocket) close() {
	_ = s.drain() // the last chance
	s.socket.close()
	giveBack(&s.in)
	giveBack(&s.out)
	*s = tlsSocket{socket: s.socket}
}
