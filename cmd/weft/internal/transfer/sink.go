package transfer

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"

	"github.com/weft/weft/cmd/weft/internal/cli"
)

// OpenSink returns a destination that is to be written into and never replaced: -, a name for
// an open descriptor such as /dev/stdout, a device or a named pipe. For any other it returns nil.
func OpenSink(ctx context.Context, job Job) (*os.File, error) {
	to := job.Destination
	if to.Remote() {
		return nil, nil
	} else if to.Path == "-" {
		return os.Stdout, nil
	} else if f := inherited(to.Path); f != nil {
		return f, nil
	} else if info, err := os.Stat(to.Path); err != nil || !isStream(info) || job.NoClobber {
		return nil, nil
	}
	return cli.OpenFile(ctx, to.Path, os.O_WRONLY)
}

// pour writes the one file that in brings to sink, as it comes.
func pour(ctx context.Context, in blockReader, sink *os.File, progress Progress, report func(record)) error {
	buf := make([]byte, blockSize) // a write that is left behind must not hold the ring
	result := record{kind: kindResult, flags: flagSummed}
	var left int64
	next := kindOffer
	err := readBlocks(in, func(r record, data []byte) error {
		switch {
		case (r.kind == kindDir || r.kind == kindLink) && next == kindOffer:
			return destinationError{errors.New("takes only the bytes of files; copy a directory or a link to a directory")}
		case r.kind == kindOffer && next == kindOffer:
			in.queue(record{kind: kindAnswer, flags: answerSend})
			next = kindFile
		case r.kind == kindUnsent && next == kindFile && r.text != "":
			result.text, next = r.text, kindEnd
		case r.kind == kindFile && next == kindFile && r.extra == 0:
			result.size, left, next = r.size, r.size, kindData
			progress.Start(r.size)
		case (r.kind == kindData || r.kind == kindHole) && next == kindData && r.size <= left:
			for n := r.size; n > 0; n -= blockSize {
				b := buf[:min(n, blockSize)]
				clear(b[copy(b, data):])
				if err := cli.Unblocked(ctx, func() error { _, err := sink.Write(b); return err }); err != nil {
					return destinationError{reason(err)}
				}
				result.sum = crc32.Update(result.sum, castagnoli, b)
				progress.Add(int64(len(b)))
			}
			left -= r.size
		case r.kind == kindFileEnd && next == kindData && (left == 0 || r.text != ""):
			if next = kindEnd; r.text != "" || r.sum != result.sum {
				result.text = endProblem(r, result.sum).Error() + "; do not use what was written"
			}
		case r.kind != kindEnd || next != kindEnd:
			return unexpected(r)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if info, err := sink.Stat(); err == nil && (info.Mode().IsRegular() || info.Mode().Type() == fs.ModeDevice) {
		if err := sink.Sync(); err != nil {
			return destinationError{reason(err)}
		}
	}
	report(result)
	return nil
}

// endProblem says what is wrong with a file that has ended, if anything is.
func endProblem(end record, sum uint32) error {
	switch {
	case end.text != "":
		return errors.New(end.text)
	case end.sum != sum:
		return fmt.Errorf("checksum mismatch: sent %08x, received %08x", end.sum, sum)
	}
	return nil
}
