package video

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/cli"
	"github.com/weft/weft/frames"
)

// lastFrameWait is how long a stream that may drop frames waits for its last ones.
const lastFrameWait = 2 * time.Second

// Send is one run of weft frames send.
type Send struct {
	Targets  []frames.Target
	Config   frames.Config
	Source   Source
	Meta     *MetaReader   // may be nil
	Interval time.Duration // between frames; 0: none
	Count    uint64        // 0: until the source ends
	Late     time.Duration
	Wait     time.Duration // how long it may be held up with no receiver; 0: for ever
	Objected <-chan error  // a reason to stop, if it is not nil
	Status   *cli.Status
}

// Run sends until the source, the count or ctx ends, and reports on each receiver.
// Only a stream that never began has no report.
func (j Send) Run(ctx context.Context, d *weft.Domain) ([]*Report, error) {
	var times []*latencies
	for i := range j.Targets {
		times = append(times, &latencies{limit: j.Late})
		j.Targets[i].OnLatency = times[i].add
	}
	if !j.lossless() {
		j.Config.CloseTimeout = lastFrameWait
	}
	s, err := frames.DialAll(ctx, d, j.Targets, &j.Config)
	if err != nil {
		return nil, err
	}
	var gauges []*gauge
	for i, t := range j.Targets {
		gauges = append(gauges, &gauge{receiver: t.Addr, stats: func() frames.Stats { return s.StatsOf(i) }, times: times[i]})
	}
	defer show(j.Status, gauges)()
	work, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go j.watch(work, s, giveUp)

	var sent tally
	if err = s.Flush(work); err == nil {
		err = interruptible(work, func(blocking func(func())) error { return j.stream(work, s, &sent, blocking) })
		// Whole frames are delivered even if the input has failed.
		err = cmp.Or(err, j.flush(work, s))
	} else if ctx.Err() != nil && j.lossless() {
		err = errors.New("interrupted before the receiver was reached, so nothing was sent")
	}
	if errors.Is(err, context.Canceled) {
		if err = context.Cause(work); ctx.Err() != nil {
			err = nil // being interrupted is how an endless stream ends
		}
	}
	err = cmp.Or(err, s.CloseWithError(err))
	var reports []*Report
	for i, t := range j.Targets {
		st, trouble := s.StatsOf(i), err
		if err == nil && (st.Connects == 0 || errors.Is(st.Err, frames.ErrPeerFailed)) {
			trouble = st.Err // a monitor's, which is not the sender's
		}
		r := newReport("send", st, sent, times[i], trouble)
		r.Receiver, r.Name = t.Addr, j.Config.Name
		reports = append(reports, r)
	}
	return reports, err
}

// watch gives up for what the loop cannot see while it waits for its input: a receiver that
// has failed, or has been needed and missing for j.Wait.
func (j Send) watch(ctx context.Context, s *frames.Sender, giveUp context.CancelCauseFunc) {
	const look = 250 * time.Millisecond
	tick := time.NewTicker(min(cmp.Or(j.Wait, look), look))
	defer tick.Stop()
	seen, connections := slices.Repeat([]time.Time{time.Now()}, len(j.Targets)), make([]uint64, len(j.Targets))
	for ctx.Err() == nil {
		select {
		case <-tick.C:
		case err := <-j.Objected:
			giveUp(err)
		case <-ctx.Done():
		}
		for i, t := range j.Targets {
			st := s.StatsOf(i)
			needed := t.Lossless || !j.lossless() && slices.Max(connections) == 0
			switch {
			case t.Lossless && errors.Is(st.Err, frames.ErrPeerFailed):
				giveUp(fmt.Errorf("cannot send to %s: %w", t.Addr, st.Err))
			case st.Connected || st.Connects != connections[i] || st.Err == nil || !needed:
				seen[i], connections[i] = time.Now(), st.Connects
			case j.Wait > 0 && time.Since(seen[i]) >= j.Wait:
				giveUp(fmt.Errorf("no receiver at %s for %v; start weft frames recv there, or raise --wait: %w", t.Addr, j.Wait, st.Err))
			}
		}
	}
}

func (j Send) lossless() bool {
	return slices.ContainsFunc(j.Targets, func(t frames.Target) bool { return t.Lossless })
}

func (j Send) stream(ctx context.Context, s *frames.Sender, sent *tally, blocking func(func())) error {
	pace := pacer{interval: j.Interval}
	for j.Count == 0 || sent.n < j.Count {
		f, err := s.Next(ctx)
		if err != nil {
			return err
		}
		if blocking(func() { err = j.fill(&f) }); err == nil {
			pace.wait(ctx)
			err = s.Send(f)
		}
		if err != nil {
			f.Release()
			if err == io.EOF { //nolint:errorlint // a wrapped one is not the source's end
				return j.Meta.end(sent.n)
			}
			return err
		}
		sent.add(len(f.Data))
	}
	return nil
}

func (j Send) fill(f *frames.Frame) error {
	// A program that writes both opens a named pipe before it writes its first frame.
	if err := j.Meta.open(); err != nil {
		return err
	}
	n, err := j.Source.Fill(f.Data, f.Seq)
	if err != nil {
		return err
	}
	f.Data = f.Data[:n]
	f.Meta, err = j.Meta.next(f.Seq)
	return err
}

// flush waits for the receiver to take the last frame, so that the counts are final.
func (j Send) flush(ctx context.Context, s *frames.Sender) error {
	if j.lossless() {
		return s.Flush(ctx)
	}
	brief, cancel := context.WithTimeout(ctx, lastFrameWait)
	defer cancel()
	if err := s.Flush(brief); brief.Err() == nil {
		return err
	}
	return nil
}

// A pacer keeps a fixed schedule, so that late wake-ups do not add up. After
// falling a whole interval behind it starts a new one, and sends no burst.
type pacer struct {
	interval time.Duration
	due      time.Time
	timer    *time.Timer
}

// wait returns when the next frame is due, or ctx has ended.
func (p *pacer) wait(ctx context.Context) {
	if p.interval == 0 {
		return
	}
	now := time.Now()
	switch left := p.due.Sub(now); {
	case left <= -p.interval:
		p.due = now
	case left > 0:
		if p.timer == nil {
			p.timer = time.NewTimer(left)
		}
		p.timer.Reset(left)
		select {
		case <-p.timer.C:
		case <-ctx.Done():
		}
	}
	p.due = p.due.Add(p.interval)
}
