package video

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/cli"
	"github.com/weft/weft/frames"
)

// latencyWait is how long a receiver that stops first waits to be told the
// latencies of its last frames.
const latencyWait = time.Second

// Recv is one run of weft frames recv.
type Recv struct {
	Addr      string
	Config    frames.Config
	Listening func(net.Addr)
	Output    *Output     // may be nil
	Meta      *MetaWriter // may be nil
	Discard   bool        // any frames may be thrown away
	Measuring bool        // so may those of a stream that is not lossless
	Verify    bool        // frames must be the test pattern
	Keep      bool        // the end of a stream is not the end of the run
	Count     uint64      // 0: until the stream ends
	Late      time.Duration
	Wait      time.Duration // for a lossless sender that is lost; 0: for ever
	Status    *cli.Status
}

// A reception is the state of a Recv.
type reception struct {
	Recv
	receiver *frames.Receiver
	got      tally
	stream   *frames.Stream // of the last frame, until it has ended
	last     uint64         // that frame's number
	writing  bool           // it is on its way out
	flaw     error          // the first that the run has gone on after
}

// Run receives until the stream, the count or ctx ends. Only a receiver that could
// not listen has no report.
func (j Recv) Run(ctx context.Context, d *weft.Domain) ([]*Report, error) {
	times := &latencies{limit: j.Late}
	j.Config.OnLatency, j.Config.Confirm, j.Config.Exclusive = times.add, true, true
	r, err := frames.Listen(d, j.Addr, &j.Config)
	if err != nil {
		return nil, err
	}
	j.Listening(r.Addr())
	defer show(j.Status, []*gauge{{stats: r.Stats, times: times}})()
	run := &reception{Recv: j, receiver: r}
	err = interruptible(ctx, func(blocking func(func())) error { return run.loop(ctx, blocking) })
	var failure error // what the sender is told. An interrupted receiver has not failed: another may follow.
	switch {
	case !errors.Is(err, context.Canceled):
		failure = err
	case run.writing:
		err = fmt.Errorf("interrupted while frame %d was being written, so the output may end inside it", run.last)
	default:
		err = run.lost()
	}
	for start := time.Now(); times.count() < run.got.n && r.Stats().Connected && time.Since(start) < latencyWait; {
		time.Sleep(time.Millisecond)
	}
	err = cmp.Or(err, r.CloseWithError(failure), run.save(), run.flaw)
	return []*Report{newReport("recv", r.Stats(), run.got, times, err)}, err
}

func (r *reception) loop(ctx context.Context, blocking func(func())) error {
	for r.Count == 0 || r.got.n < r.Count {
		f, err := r.next(ctx)
		switch ended := err == io.EOF || errors.Is(err, frames.ErrPeerFailed); { //nolint:errorlint // a wrapped one is a lost sender's
		case ended && r.Keep:
			if r.stream = nil; !errors.Is(err, io.EOF) {
				r.goOnAfter(err)
			}
			continue
		case ended && errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		if err = r.check(f); err == nil {
			r.writing = true
			blocking(func() { err = r.write(f) })
			r.writing = false
		}
		if f.Release(); err != nil {
			return err
		}
		f.Confirm()
		r.got.add(len(f.Data))
	}
	return nil
}

// next waits for a frame, but for a lossless sender that is lost only for r.Wait.
func (r *reception) next(ctx context.Context) (frames.Frame, error) {
	if r.Wait == 0 {
		return r.receiver.Recv(ctx)
	}
	for seen := time.Now(); ; {
		brief, cancel := context.WithTimeout(ctx, min(r.Wait, 250*time.Millisecond))
		f, err := r.receiver.Recv(brief)
		cancel()
		switch {
		case !errors.Is(err, context.DeadlineExceeded):
			return f, err
		case r.lost() == nil:
			seen = time.Now()
		case time.Since(seen) >= r.Wait:
			return f, fmt.Errorf("%w; it has not come back in %v (--wait)", r.lost(), r.Wait)
		}
	}
}

// lost returns an error while a lossless sender is missing.
func (r *reception) lost() error {
	st := r.receiver.Stats()
	if st.Connected || st.Err == nil || !st.Stream.Lossless {
		return nil
	}
	return fmt.Errorf("the lossless sender was lost before the end of its stream: %w", st.Err)
}

func (r *reception) goOnAfter(flaw error) {
	r.Config.Logger.Warn("frames: the stream is incomplete", "err", flaw)
	r.flaw = cmp.Or(r.flaw, flaw)
}

func (r *reception) check(f frames.Frame) error {
	first := f.Stream != r.stream
	if first && r.stream != nil && r.stream.Lossless {
		r.goOnAfter(fmt.Errorf("the lossless sender was lost after frame %d and has restarted; what it had not sent is missing", r.last))
	}
	r.stream, r.last = f.Stream, f.Seq
	switch wanted := !r.Discard && (f.Stream.Lossless || !r.Measuring); {
	case r.Verify:
		return checkPattern(f.Data, f.Seq)
	case first && r.Output == nil && wanted && checkPattern(f.Data, f.Seq) != nil:
		return errors.New("the frames would be thrown away: give the receiver --stdout or --output to keep them, or --discard to only measure")
	}
	return nil
}

func (r *reception) write(f frames.Frame) error {
	if r.Output != nil {
		if err := r.Output.write(f); err != nil {
			return err
		}
	}
	if r.Meta != nil {
		if err := r.Meta.write(f); err != nil {
			return fmt.Errorf("--meta: frame %d: %w", f.Seq, err)
		}
	}
	return nil
}

func (r *reception) save() (err error) {
	if r.Output != nil && !r.writing {
		err = save(r.Output.File)
	}
	if r.Meta != nil && !r.writing {
		err = cmp.Or(err, save(r.Meta.file))
	}
	return err
}
