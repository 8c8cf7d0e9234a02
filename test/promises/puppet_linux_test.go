package promises

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/weft/weft"
)

// puppetVariable turns the test binary into a process that takes orders.
const puppetVariable = "WEFT_TEST_PUPPET"

func init() {
	if os.Getenv(puppetVariable) != "" {
		new(puppetState).obey()
		os.Exit(0)
	}
}

type order struct {
	Verb    string
	Words   []string
	N       int
	Rights  weft.Access
	Regions []weft.RemoteRegion
}

type answer struct {
	Err, Addr, Provider, PassedOver string
	Region                          *weft.RemoteRegion
}

// puppet is another process, with the default choice between shm and TCP.
type puppet struct {
	e       *env
	pid     int
	kill    func()
	orders  *json.Encoder
	answers *json.Decoder
}

func (e *env) puppet(attr *syscall.SysProcAttr) *puppet {
	e.Helper()
	cmd := exec.CommandContext(e.ctx, "/proc/self/exe")
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = append(os.Environ(), puppetVariable+"=1"), os.Stderr, attr
	in, err := cmd.StdinPipe()
	e.ok(err)
	out, err := cmd.StdoutPipe()
	e.ok(err)
	if err = cmd.Start(); err != nil && attr != nil {
		e.Skipf("this system does not allow such a process: %v", err)
	}
	e.ok(err)
	p := &puppet{e: e, pid: cmd.Process.Pid, orders: json.NewEncoder(in), answers: json.NewDecoder(out)}
	p.kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() } // both fail only if it is gone already
	e.Cleanup(p.kill)
	return p
}

func (p *puppet) try(o order) (a answer) {
	p.e.Helper()
	p.e.ok(p.orders.Encode(o))
	p.e.ok(p.answers.Decode(&a))
	return a
}

func (p *puppet) do(o order) answer {
	p.e.Helper()
	a := p.try(o)
	if a.Err != "" {
		p.e.Fatalf("the other process could not %s: %s", o.Verb, a.Err)
	}
	return a
}

func (p *puppet) region(kind string, size int, rights weft.Access) weft.RemoteRegion {
	p.e.Helper()
	return *p.do(order{Verb: "region", Words: []string{kind}, N: size, Rights: rights}).Region
}

func (p *puppet) freeze() { p.e.ok(suspend(p.pid)) }
func (p *puppet) thaw()   { p.e.ok(resume(p.pid)) }

// join connects d to the puppet.
func (p *puppet) join(d *weft.Domain) (*weft.Conn, answer) {
	p.e.Helper()
	c, err := d.Dial(p.e.ctx, p.do(order{Verb: "listen", Words: []string{anyPort()}}).Addr, nil)
	p.e.ok(err)
	return c, p.do(order{Verb: "accept"})
}

// sharedMapping is a line of /proc/PID/maps for one of weft's memfds.
type sharedMapping struct {
	start, size int64
	writable    bool
}

func sharedMappings(pid int) (all []sharedMapping, err error) {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	for line := range strings.Lines(string(maps)) {
		var start, end int64
		var mode string
		if n, _ := fmt.Sscanf(line, "%x-%x %s", &start, &end, &mode); n == 3 && strings.Contains(line, "/memfd:weft") {
			all = append(all, sharedMapping{start, end - start, mode[1] == 'w'})
		}
	}
	return all, err
}

// puppetState is the inside of a puppet.
type puppetState struct {
	domain   *weft.Domain
	listener *weft.Listener
	conn     *weft.Conn
	accepted chan *weft.Conn
	writing  <-chan error
	received <-chan error
}

func (s *puppetState) obey() {
	for in, out := json.NewDecoder(bufio.NewReader(os.Stdin)), json.NewEncoder(os.Stdout); ; {
		var o order
		var a answer
		if in.Decode(&o) != nil {
			return
		}
		if err := s.carryOut(context.Background(), o, &a); err != nil {
			a.Err = err.Error()
		}
		if s.conn != nil {
			a.Provider, a.PassedOver = s.conn.Info().Provider, passedOver(s.conn)
		}
		if out.Encode(a) != nil {
			return
		}
	}
}

func passedOver(c *weft.Conn) (text string) {
	for _, p := range c.Info().PassedOver {
		text += fmt.Sprintf("[%s: %v]", p.Name, p.Err)
	}
	return text
}

func (s *puppetState) carryOut(ctx context.Context, o order, a *answer) (err error) {
	if s.domain == nil {
		if s.domain, err = weft.Open(weft.Config{Providers: []string{shm, tcp}, PeerTimeout: time.Hour}); err != nil {
			return err
		}
	}
	switch o.Verb {
	case "ip":
		if out, err := exec.CommandContext(ctx, "ip", o.Words...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
	case "listen":
		if s.listener, err = s.domain.Listen(o.Words[0], nil); err == nil {
			a.Addr, s.accepted = s.listener.Addr().String(), make(chan *weft.Conn, 1)
			go func() { c, _ := s.listener.Accept(ctx); s.accepted <- c }() // the dialer reports a failure
		}
	case "accept":
		s.conn = <-s.accepted
	case "dial":
		s.conn, err = s.domain.Dial(ctx, o.Words[0], nil)
	case "region":
		a.Region, err = s.region(o)
	case "read":
		err = s.conn.Read(ctx, make([]byte, 8), o.Regions[0], 0)
	case "flood":
		src := bytes.Repeat([]byte{0xff}, int(o.Regions[0].Len()))
		err = s.conn.Write(ctx, src, o.Regions[0], 0)
		s.writing = repeat(func() error { return s.conn.Write(ctx, src, o.Regions[0], 0) })
	case "await flood":
		err = <-s.writing
	case "send":
		var r *weft.Region
		if r, err = s.domain.Alloc(o.N, weft.Local); err == nil {
			copy(r.Bytes(), pattern(o.N, o.N))
			s.writing = start(func() error { return s.conn.Send(ctx, r.Bytes()) })
		}
	case "receive":
		s.received = start(func() error {
			buf := make([]byte, o.N)
			n, err := s.conn.Recv(ctx, buf)
			if err == nil && !bytes.Equal(buf[:n], pattern(o.N, o.N)) {
				return errors.New("wrong bytes were delivered")
			}
			return err
		})
	case "await receive":
		err = <-s.received
	case "traffic":
		traffic(ctx, s.conn, o.N, o.Regions)
	case "scribble":
		err = scribble(o.N)
	default:
		err = errors.New("no such order")
	}
	return err
}

func (s *puppetState) region(o order) (*weft.RemoteRegion, error) {
	var opts []weft.RegionOption
	if o.Words[0] == "hosted" {
		opts = append(opts, weft.Hosted())
	}
	r, err := s.domain.Alloc(o.N, o.Rights, opts...)
	if err != nil {
		return nil, err
	}
	remote := r.Remote()
	return &remote, nil
}

func repeat(f func() error) <-chan error {
	return start(func() (err error) {
		for err == nil {
			err = f()
		}
		return err
	})
}

// trafficSize is the size of traffic's regions, and more than the eager limit.
const trafficSize = 300 * kib

// traffic keeps every kind of call going, each until it fails.
func traffic(ctx context.Context, c *weft.Conn, seed int, regions []weft.RemoteRegion) map[string]<-chan error {
	calls := map[string]<-chan error{}
	add := func(name string, f func(buf []byte, r weft.RemoteRegion) error) {
		rng, buf := rand.New(rand.NewPCG(uint64(seed), uint64(len(calls)))), pattern(trafficSize, seed)
		calls[name] = repeat(func() error {
			time.Sleep(time.Duration(rng.IntN(2)) * 50 * time.Microsecond) // some calls never wait, and would starve the rest
			return f(buf[:trafficSize>>rng.IntN(16)], regions[rng.IntN(len(regions))])
		})
	}
	inbox := make([]byte, trafficSize)
	add("Send", func(b []byte, _ weft.RemoteRegion) error { return c.Send(ctx, b) })
	add("Recv", func([]byte, weft.RemoteRegion) error { return errOf(c.Recv(ctx, inbox)) })
	add("WaitNotice", func([]byte, weft.RemoteRegion) error { return errOf(c.WaitNotice(ctx)) })
	add("WriteNotify", func(b []byte, r weft.RemoteRegion) error { return c.WriteNotify(ctx, b, r, 0, 1) })
	add("Read", func(b []byte, r weft.RemoteRegion) error { return c.Read(ctx, b, r, 0) })
	add("FetchAdd", func(_ []byte, r weft.RemoteRegion) error { return errOf(c.FetchAdd(ctx, r, 8, 1)) })
	return calls
}

// scribble keeps changing bytes of this process's half of its one connection, as
// a stray pointer would. It favours the start, where the indices and the first
// records are. Few bytes are in use at any moment, so it goes faster and faster.
func scribble(seed int) error {
	all, err := sharedMappings(os.Getpid())
	if err != nil {
		return err
	}
	var halves []sharedMapping // the peer's is the one that is read-only
	if i := slices.IndexFunc(all, func(m sharedMapping) bool { return !m.writable }); i >= 0 {
		halves = slices.DeleteFunc(slices.Clone(all), func(m sharedMapping) bool { return !m.writable || m.size != all[i].size })
	}
	if len(halves) != 1 {
		return fmt.Errorf("no single segment among %+v", all)
	}
	mem, err := os.OpenFile("/proc/self/mem", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	rng := rand.New(rand.NewPCG(uint64(seed), 0))
	go func() {
		for burst := 1; ; burst++ {
			if all, _ := sharedMappings(os.Getpid()); !slices.Contains(all, halves[0]) {
				return // the connection has ended
			}
			for range burst {
				at := rng.Int64N(halves[0].size>>rng.IntN(8)-128)&^63 + rng.Int64N(40)
				if rng.IntN(3000) == 0 {
					at = rng.Int64N(4)*128 + rng.Int64N(8)
				}
				if _, err := mem.WriteAt([]byte{byte(rng.Uint32())}, halves[0].start+at); err != nil {
					return
				}
			}
		}
	}()
	return nil
}
