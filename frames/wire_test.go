package frames

import (
	"bytes"
	"context"
	"math"
	"testing"
	"time"

	"github.com/weft/weft"
)

func (e *env) say(conn *weft.Conn, ms ...message) {
	for _, m := range ms {
		_ = conn.Send(e.ctx, m.put(new([messageSize]byte))) // the other side may have hung up already
	}
}

func frameAt(slot, seq, length uint64) message {
	return message{kindFrame, [5]uint64{slot, seq, length}}
}

func TestReceiverTrustsNoSender(t *testing.T) {
	for name, lie := range map[string][]message{
		"slot past the end":  {frameAt(defaultSlots, 0, 1)},
		"slot of 64":         {frameAt(64, 0, 1)},
		"huge slot":          {frameAt(math.MaxUint64, 0, 1)},
		"held slot":          {frameAt(0, 0, 1)},
		"too long":           {frameAt(1, 0, small+1)},
		"negative length":    {frameAt(1, 0, math.MaxUint64)},
		"gap":                {frameAt(1, 1, 1)},
		"wrong total":        {{kindEnd, [5]uint64{7}}},
		"receiver's message": {{kind: kindFree}},
		"kind zero":          {{}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(e *env) {
				cfg := Config{MaxSize: small, Lossless: true}
				s, r := e.pair(cfg)
				e.sendAll(s, 1)()
				held := e.take(r, small, 0, 0)
				conn, err := e.open().Dial(e.ctx, r.Addr().String(), &weft.ConnConfig{Data: hello{flags: flagLossless, size: small}.marshal()})
				e.check(err)
				e.say(conn, lie...)
				e.silent(r)
				e.is(r.Stats().Err, weft.ErrWire)
				e.is(context.Cause(conn.Context()), weft.ErrPeerLost)

				e.sendAll(e.dial(r.Addr().String(), cfg), 1)()
				e.take(r, small, 0, 0)
				e.intact(held, small)
			})
		})
	}
}

func TestReceiverRefusesBadHellos(t *testing.T) {
	onEach(t, func(e *env) {
		r := e.listen(Config{})
		good := hello{size: small}.marshal()
		for _, data := range [][]byte{
			nil, good[:len(good)-1], bytes.Replace(good, []byte{version}, []byte{9}, 1),
			hello{size: 1, name: "\xff"}.marshal(), hello{}.marshal(), hello{size: math.MaxUint64}.marshal(), hello{size: 1, position: position{1, 2}}.marshal(),
		} {
			_, err := e.open().Dial(e.ctx, r.Addr().String(), &weft.ConnConfig{Data: data})
			e.is(err, weft.ErrRejected)
		}
	})
}

func TestTailsAndConfirmationsAreBounded(t *testing.T) {
	for name, lie := range map[string]func(*env, *weft.Conn, *Receiver){
		"tail past the end": func(e *env, conn *weft.Conn, _ *Receiver) {
			m := frameAt(0, 0, 0)
			b := appendTail(m.put(new([messageSize]byte)), []byte("four"))
			e.check(conn.Send(e.ctx, b[:len(b)-1]))
		},
		"never waits for a confirmation": func(e *env, conn *weft.Conn, r *Receiver) {
			for seq := range uint64(maxSlots) {
				e.say(conn, frameAt(0, seq, 0))
				f, err := r.Recv(e.ctx)
				e.check(err)
				f.Release()
			}
			e.say(conn, frameAt(0, maxSlots, 0))
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(e *env) {
				r := e.listen(Config{Slots: 1, Confirm: true})
				conn, err := e.open().Dial(e.ctx, r.Addr().String(), &weft.ConnConfig{Data: hello{flags: flagLossless, size: small}.marshal()})
				e.check(err)
				lie(e, conn, r)
				e.silent(r)
				e.is(r.Stats().Err, weft.ErrWire)
			})
		})
	}
}

func TestLaterReleasesMayAddWordsAndKinds(t *testing.T) {
	simulate(t, func(e *env) {
		r := e.listen(Config{})
		conn, err := e.open().Dial(e.ctx, r.Addr().String(), &weft.ConnConfig{Data: append(hello{flags: 1 << 40, size: small}.marshal(), 1, 2, 3)})
		e.check(err)
		e.say(conn, message{kind: lastKind + 1})
		m := frameAt(0, 4, 0)
		e.check(conn.Send(e.ctx, append(m.put(new([messageSize]byte)), 1, 2, 3)))
		e.take(r, small, 4, 4)
	})
}

func TestSenderThatNeverReadsCannotBlockRelease(t *testing.T) {
	simulate(t, func(e *env) {
		e.config.MaxBuffered = 64 << 10
		r := e.listen(Config{Slots: 1})
		conn, err := e.open().Dial(e.ctx, r.Addr().String(), &weft.ConnConfig{Data: hello{size: 1}.marshal()})
		e.check(err)
		for seq := uint64(0); r.Stats().Err == nil; seq++ {
			e.say(conn, frameAt(0, seq, 0))
			ctx, cancel := context.WithTimeout(e.ctx, time.Second)
			f, _ := r.Recv(ctx)
			f.Release()
			cancel()
			e.check(e.ctx.Err())
		}
		e.is(r.Stats().Err, weft.ErrWire)
	})
}

func TestSenderTrustsNoReceiver(t *testing.T) {
	free := message{kindFree, [5]uint64{1}}
	for name, c := range map[string]struct {
		edit func(*welcome)
		lie  message
	}{
		"no slots":          {edit: func(w *welcome) { w.slots = 0 }},
		"region too small":  {edit: func(w *welcome) { w.slots = 3 }},
		"huge slots":        {edit: func(w *welcome) { w.size = math.MaxUint64 }},
		"resumes too late":  {edit: func(w *welcome) { w.next = 1 }},
		"slot past the end": {lie: message{kindFree, [5]uint64{4}}},
		"frame not written": {lie: message{kindTaken, [5]uint64{1, 1}}},
		"wrong count":       {lie: message{kindTaken, [5]uint64{0, 2}}},
		"stamp to come":     {lie: message{kindTaken, [5]uint64{0, 1, math.MaxUint64}}},
		"early end":         {lie: message{kindEnded, [5]uint64{2}}},
		"sender's message":  {lie: frameAt(0, 0, 0)},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(e *env) {
				s := e.dial(simAddr, Config{MaxSize: small, Lossless: true})
				e.check(send(e.ctx, s, 2))
				d := e.open()
				region, err := d.Alloc(2*int(stride(small)), weft.RemoteWrite)
				e.check(err)
				w := welcome{size: small, slots: 2, region: region.Remote()}
				if c.edit != nil {
					c.edit(&w)
				}
				l, err := d.Listen(simAddr, &weft.ConnConfig{Data: w.marshal()})
				e.check(err)
				conn, err := l.Accept(e.ctx)
				e.check(err)
				if c.edit == nil {
					e.say(conn, free)
					e.settle()
					e.say(conn, c.lie)
				}
				e.is(s.Flush(e.ctx), weft.ErrWire)
				e.is(s.Close(), weft.ErrWire)
			})
		})
	}
}

func FuzzDecoders(f *testing.F) {
	m := frameAt(1, 2, 3)
	f.Add(m.put(new([messageSize]byte)))
	f.Add(hello{size: small, stream: 5, position: position{4, 3}}.marshal())
	f.Add(welcome{size: small, slots: 2, region: weft.NewRemoteRegion(0, 1, 1<<20, weft.RemoteWrite)}.marshal())
	f.Fuzz(func(t *testing.T, b []byte) {
		if m, err := parseMessage(b); err == nil && !bytes.HasPrefix(b, m.put(new([messageSize]byte))) {
			t.Errorf("%+v encodes differently", m)
		}
		if h, err := parseHello(b); err == nil && (!bytes.HasPrefix(b, h.marshal()) || len(h.name) > maxName || h.size > maxSize) {
			t.Errorf("%+v encodes differently, or is too large", h)
		}
		if w, err := parseWelcome(b); err == nil {
			if again, err := parseWelcome(w.marshal()); err != nil || again != w || int64(w.slots*w.size) > w.region.Len() {
				t.Errorf("%+v came back as %+v: %v", w, again, err)
			}
		}
	})
}
