package iwarp

import "time"

// socket is a TCP connection that never blocks. Calls are not concurrent.
type socket interface {
	// read fills a, which is not empty, and then b. It returns 0 and no error if
	// there is nothing to read now, and io.EOF at the end of the stream.
	read(a, b []byte) (int, error)
	// write sends as much of v as there is room for. No piece is empty. With
	// alone set, later bytes do not join the same TCP segment if that can be helped.
	write(v [][]byte, alone bool) (int, error)
	// arm asks for one signal when the socket is readable or writable, as chosen,
	// or has failed. With neither chosen, signals are no longer needed.
	arm(read, write bool)
	// segmentSize returns how many bytes fit one TCP segment.
	segmentSize() int
	// unacked returns how many of the bytes written the peer's system lacks, if that is known.
	unacked() (n int, known bool)
	// retries and retryEvery are as in provider.Stream.
	retries() int
	retryEvery(d time.Duration) bool
	// limitUnsent bounds what may wait in the socket beyond what TCP has sent, if the system can.
	limitUnsent()
	closeWrite()
	// reset has close drop what is unsent, and reset the connection.
	reset()
	// close leaves no descriptor or goroutine behind.
	close()
}

// safeSegmentSize fits the least MTU of IPv6, with TCP's timestamps.
const safeSegmentSize = 1208
