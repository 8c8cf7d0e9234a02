package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/weft/weft"
	"github.com/weft/weft/bench/harness"
	_ "github.com/weft/weft/verbs"
)

// A call is one row of the table of counts.
type call struct {
	name, program string
	size, iters   int
	echoed        bool // the peer does the same back, in perftest
	do            func(*ends, context.Context, []byte) error
	alone         bool // the target: it needs nothing of the peer's processor
}

var calls = []call{
	{"Send, 64 B", "ib_send_lat", 64, 1000, true, (*ends).send, false},
	{"Write, 64 B", "ib_write_lat", 64, 1000, true, (*ends).write, true},
	{"Read, 64 B", "ib_read_lat", 64, 1000, false, (*ends).read, true},
	{"FetchAdd", "ib_atomic_lat", 8, 1000, false, (*ends).add, false},
	{"FetchAdd, AdapterAtomics", "ib_atomic_lat", 8, 1000, false, (*ends).addOnAdapter, true},
	{"Send, 1 MiB", "ib_send_lat", 1 << 20, 20, true, (*ends).send, false},
}

// ends are both ends of a connection, with a region each. The target has one more for its adapter's atomics.
type ends struct {
	conn, peer      *weft.Conn
	from, into, own *weft.Region
}

// send is half of a ping-pong, so that no two messages share anything.
func (e *ends) send(ctx context.Context, buf []byte) error {
	received := make(chan error, 1)
	go func(c *weft.Conn, into []byte) {
		_, err := c.Recv(ctx, into)
		received <- err
	}(e.peer, e.into.Bytes()[:len(buf)])
	if err := e.conn.Send(ctx, buf); err != nil {
		return err
	}
	e.conn, e.peer, e.from, e.into = e.peer, e.conn, e.into, e.from
	return <-received
}

func (e *ends) write(ctx context.Context, buf []byte) error {
	return e.conn.Write(ctx, buf, e.into.Remote(), 0)
}

func (e *ends) read(ctx context.Context, buf []byte) error {
	return e.conn.Read(ctx, buf, e.into.Remote(), 0)
}

func (e *ends) add(ctx context.Context, _ []byte) error {
	_, err := e.conn.FetchAdd(ctx, e.into.Remote(), 0, 1)
	return err
}

func (e *ends) addOnAdapter(ctx context.Context, _ []byte) error {
	_, err := e.conn.FetchAdd(ctx, e.own.Remote(), 0, 1)
	return err
}

func (m machine) connect(ctx context.Context, a, b *weft.Domain) (e ends, err error) {
	const rights = weft.RemoteRead | weft.RemoteWrite | weft.RemoteAtomic
	if e.from, err = a.Alloc(1<<20, rights, weft.RequireAdapter()); err != nil {
		return e, err
	} else if e.into, err = b.Alloc(1<<20, rights, weft.RequireAdapter()); err != nil {
		return e, err
	} else if e.own, err = b.Alloc(8, rights, weft.RequireAdapter(), weft.AdapterAtomics()); err != nil {
		return e, err
	}
	l, err := b.Listen(m.addr+":0", nil)
	if err != nil {
		return e, err
	}
	defer l.Close()
	accepted := make(chan *weft.Conn, 1)
	go func() {
		c, _ := l.Accept(ctx) // if that fails, so does the dial
		accepted <- c
	}()
	if e.conn, err = a.Dial(ctx, l.Addr().String(), nil); err == nil {
		e.peer = <-accepted
	}
	return e, err
}

// packets returns how many the port has sent. Both ends use it, so acknowledgements are among them.
func (m machine) packets() (float64, error) {
	port := filepath.Join("/sys/class/infiniband", m.device, "ports", m.port)
	for _, counter := range []string{"hw_counters/sent_pkts", "counters/port_xmit_packets"} { // rxe's, and the usual one
		if text, err := os.ReadFile(filepath.Join(port, counter)); err == nil {
			return strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
		}
	}
	return 0, fmt.Errorf("%s counts no packets; use rxe, RoCE or InfiniBand", m.device)
}

func (m machine) packetsOf(f func() error) (float64, error) {
	before, err := m.packets()
	if err != nil {
		return 0, err
	} else if err = f(); err != nil {
		return 0, err
	}
	after, err := m.packets()
	return after - before, err
}

// A tally is what one call costs. All but wakeups are both sides'.
type tally struct{ requests, doorbells, packets, registrations, copied, wakeups float64 }

func (m machine) countWeft(ctx context.Context, c call) (t tally, err error) {
	var sides [2]*weft.Domain
	for i := range sides {
		if sides[i], err = weft.Open(weft.Config{Providers: []string{"verbs"}, Spin: *spin}); err != nil {
			return t, err
		}
		defer sides[i].Close()
	}
	e, err := m.connect(ctx, sides[0], sides[1])
	repeat := func(n int) (err error) {
		for ; n > 0 && err == nil; n-- {
			err = c.do(&e, ctx, e.from.Bytes()[:c.size])
		}
		return err
	}
	if err != nil {
		return t, err
	} else if err = repeat(4); err != nil { // the regions become known
		return t, err
	}
	add := func(sign float64) {
		for i, d := range sides {
			s, per := d.Stats().Adapter, sign/float64(c.iters)
			t.requests += float64(s.Requests) * per
			t.doorbells += float64(s.Doorbells) * per
			t.registrations += float64(s.Registrations) * per
			t.copied += float64(s.Copied) * per
			if i == 1 {
				t.wakeups += float64(s.Wakeups) * per
			}
		}
	}
	add(-1)
	t.packets, err = m.packetsOf(func() error { return repeat(c.iters) })
	add(1)
	t.packets /= float64(c.iters)
	return t, err
}

// countPerftest returns the packets of one operation: what a run of twice the length sends more.
func (m machine) countPerftest(ctx context.Context, c call) (_ float64, err error) {
	var sent [2]float64
	for i := range sent {
		for range 3 { // now and then its two ends miss each other, and wait for ever
			if sent[i], err = m.packetsOfRun(ctx, m.perftest(c.program, c.size, (i+1)*c.iters)); err == nil {
				break
			}
		}
		if err != nil {
			return 0, err
		}
	}
	if c.echoed {
		c.iters *= 2
	}
	return (sent[1] - sent[0]) / float64(c.iters), nil
}

func (m machine) packetsOfRun(ctx context.Context, line []string) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, 15**length)
	defer cancel()
	server, err := harness.Command{Line: line}.Start(ctx)
	if err != nil {
		return 0, err
	}
	defer server.Stop(0)
	return m.packetsOf(func() error {
		_, err := runClient(ctx, line, m.addr)
		return err
	})
}

func (m machine) count(ctx context.Context) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "blocking call\twork requests\tdoorbells\tpackets\tperftest's\tregistrations\tbytes copied\ttarget's wake-ups\t")
	fmt.Fprintln(table, "the least possible\t1\t1\t\t\t0\t0\t0\t")
	var verdicts harness.Verdicts
	for _, c := range calls {
		ctx, cancel := context.WithTimeout(ctx, runLimit())
		t, err := m.countWeft(ctx, c)
		theirs, failure := m.countPerftest(ctx, c)
		if cancel(); err != nil || failure != nil {
			return fmt.Errorf("%s: %w", c.name, errors.Join(err, failure))
		}
		const heartbeats = 0.02 // at most, for each call
		met := t.registrations == 0 && t.copied < 1<<10 && (!c.alone || t.wakeups < heartbeats)
		fmt.Fprintf(table, "%s\t%.2f\t%.2f\t%.2f\t%.2f\t%.2f\t%.0f\t%.2f\t%s\n",
			c.name, t.requests, t.doorbells, t.packets, theirs, t.registrations, t.copied, t.wakeups, verdicts.Judge(met))
	}
	return errors.Join(table.Flush(), verdicts.Err())
}
