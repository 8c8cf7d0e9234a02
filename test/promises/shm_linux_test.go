package promises

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/weft/weft"
)

const shm = "shm"

// overShm is for tests whose subject is shared memory itself.
func overShm(t *testing.T) *env {
	names, err := providers()
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Contains(names, shm) {
		t.Skip("shm is not among the providers under test")
	}
	t.Parallel()
	return newEnv(t, shm)
}

// duel is mixed traffic in both directions with another process.
type duel struct {
	*puppet
	domain *weft.Domain
	conn   *weft.Conn
	calls  map[string]<-chan error
	guards [][]byte
}

func (e *env) duel(seed int, settings ...setting) duel {
	d := duel{puppet: e.puppet(nil), domain: e.open(settings...)}
	d.conn, _ = d.join(d.domain)
	all := make([]byte, 3*trafficSize)
	inner, err := d.domain.Register(all[trafficSize:][:trafficSize], allRights)
	e.ok(err)
	d.guards = [][]byte{all[:trafficSize], all[2*trafficSize:]}
	theirs := []weft.RemoteRegion{d.region("alloc", trafficSize, allRights), d.region("hosted", trafficSize, allRights)}
	d.do(order{Verb: "traffic", N: seed, Regions: []weft.RemoteRegion{inner.Remote(), e.alloc(d.domain, trafficSize, allRights).Remote()}})
	d.calls = traffic(e.ctx, d.conn, seed, theirs)
	time.Sleep(time.Duration(rand.New(rand.NewPCG(uint64(seed), 9)).Int64N(int64(moment))))
	return d
}

// fails wants every call to end with one of the kinds, and the rest of the domain unharmed.
func (d duel) fails(kinds ...error) {
	e := d.e
	for name, call := range d.calls {
		e.is(name, e.await(call), kinds...)
	}
	e.is("the connection", e.ended(d.conn), kinds...)
	for _, guard := range d.guards {
		e.same("memory beside a region", guard, make([]byte, len(guard)))
	}
	e.usable(e.connect(d.domain, e.open(), nil))
}

func (e *env) seeded(n int, f func(e *env, seed int)) {
	for seed := range n {
		e.run(fmt.Sprint("seed", seed), func(e *env) { f(e, seed) })
	}
}

func TestShmPeerKilledAtAnyPoint(t *testing.T) {
	overShm(t).seeded(scale(12, 2), func(e *env, seed int) {
		d := e.duel(seed)
		d.kill()
		d.fails(weft.ErrPeerLost)
	})
}

func TestShmPeerFrozenAtAnyPoint(t *testing.T) {
	overShm(t).seeded(scale(3, 1), func(e *env, seed int) {
		d := e.duel(seed, peerTimeout(stretch(time.Second)))
		d.freeze()
		d.fails(weft.ErrPeerLost)
	})
}

func TestShmPeerThatStopsAndGoesLosesNothing(t *testing.T) {
	e := overShm(t)
	d := e.duel(1)
	hosted := d.region("hosted", trafficSize, allRights)
	for round := range scale(40, 5) {
		d.freeze()
		want, got := pattern(trafficSize, round), make([]byte, trafficSize)
		written := start(func() error { return d.conn.Write(e.ctx, want, hosted, 0) })
		time.Sleep(time.Duration(round) * 50 * time.Microsecond)
		d.thaw()
		e.ok(e.await(written))
		e.ok(d.conn.Read(e.ctx, got, hosted, 0))
		e.same("what was written", got, want)
	}
	for name, call := range d.calls {
		e.blocked(name, call)
	}
}

func TestShmPeerScribbles(t *testing.T) {
	overShm(t).seeded(scale(3, 1), func(e *env, seed int) {
		d := e.duel(seed, peerTimeout(stretch(time.Second)))
		d.do(order{Verb: "scribble", N: seed})
		// Damage to a packet can make it any other packet, the peer's goodbye included.
		d.fails(weft.ErrWire, weft.ErrPeerLost, weft.ErrAccess, weft.ErrRange, weft.ErrTruncated, io.EOF, net.ErrClosed)
	})
}

func TestShmLateWriteLandsNowhere(t *testing.T) {
	overShm(t).seeded(scale(6, 2), func(e *env, seed int) {
		p, d, size := e.puppet(nil), e.open(), scale(8*mib, mib)
		c, _ := p.join(d)
		r := e.alloc(d, size, allRights)
		p.do(order{Verb: "flood", Regions: []weft.RemoteRegion{r.Remote()}})
		time.Sleep(time.Duration(seed) * 300 * time.Microsecond)
		p.freeze() // nearly always inside a copy
		e.ok(e.returns(r.Close))
		successors := []*weft.Region{e.alloc(d, size, allRights), e.alloc(d, size, weft.Local)}
		p.thaw()
		e.says(errors.New(p.try(order{Verb: "await flood"}).Err), "closed the region")
		for _, next := range successors {
			e.same("a later region", next.Bytes(), make([]byte, size))
		}
		p.do(order{Verb: "read", Regions: []weft.RemoteRegion{successors[0].Remote()}})
		e.ok(c.Context().Err())
	})
}

func TestShmNoWriteLandsAfterAbort(t *testing.T) {
	overShm(t).seeded(scale(8, 2), func(e *env, seed int) {
		p, d := e.puppet(nil), e.open()
		c, _ := p.join(d)
		r := e.alloc(d, mib, allRights)
		p.do(order{Verb: "flood", Regions: []weft.RemoteRegion{r.Remote()}})
		time.Sleep(time.Duration(seed) * 300 * time.Microsecond)
		if seed%2 == 1 {
			p.freeze()
		}
		c.Abort()
		clear(r.Bytes())
		p.thaw()
		e.says(errors.New(p.try(order{Verb: "await flood"}).Err), "peer")
		e.same("the region", r.Bytes(), make([]byte, mib))
	})
}

// Whatever chunk a suspended writer is stuck in, the region stays whole for the other peers.
func TestShmOthersGoRoundASuspendedWriter(t *testing.T) {
	e := overShm(t)
	d, size := e.open(), 3*mib
	r, before := e.alloc(d, size, allRights), e.connect(e.open(), d, nil)
	e.ok(before.a.Write(e.ctx, []byte{1}, r.Remote(), 0))
	whole := func() bool { // the owner's own mapping is one piece
		all, err := sharedMappings(os.Getpid())
		e.ok(err)
		return slices.ContainsFunc(all, func(m sharedMapping) bool {
			return m.start == int64(uintptr(unsafe.Pointer(&r.Bytes()[0]))) && m.size == int64(size)
		})
	}
	for whole() { // a stop may fall between two writes
		p := e.puppet(nil)
		c, _ := p.join(d)
		p.do(order{Verb: "flood", Regions: []weft.RemoteRegion{r.Remote()}})
		p.freeze()
		c.Abort()
		p.kill()
	}
	for i, p := range []pair{before, e.connect(e.open(), d, nil)} {
		want, got := pattern(size, i), make([]byte, size)
		e.ok(p.a.Write(e.ctx, want, r.Remote(), 0))
		e.same("the region", r.Bytes(), want)
		e.ok(p.a.Read(e.ctx, got, r.Remote(), 0))
		e.same("what was read", got, want)
		clear(r.Bytes())
		for off := 0; off < size; off += 64 * kib {
			if e.ok(errOf(p.a.FetchAdd(e.ctx, r.Remote(), int64(off), 1<<56|1))); r.Bytes()[off] != 1 {
				e.Fatalf("an atomic at %d was lost", off)
			}
		}
		e.pass(p.b, p.a, r.Bytes())
	}
}

func TestShmNeedsNoPartOfTheTarget(t *testing.T) {
	e := overShm(t)
	p, d := e.puppet(nil), e.open()
	c, _ := p.join(d)
	// Many first uses at once, since descriptors wait in a short queue.
	cq, ops := d.NewCQ(), make([]weft.Op, 40)
	for i := range ops {
		ops[i] = weft.Op{Kind: weft.OpRead, Buf: make([]byte, 8), Remote: p.region("alloc", 3*mib, allRights), ID: uint64(i)}
	}
	e.post(c, cq, ops...)
	e.succeed(cq, len(ops))
	p.freeze()
	defer p.kill() // or closing would wait for it

	for i, op := range ops {
		r, want := op.Remote, pattern(3*mib>>min(i, 12), i)
		got := make([]byte, len(want))
		e.ok(c.Write(e.ctx, want, r, 0))
		e.ok(c.Read(e.ctx, got, r, 0))
		e.same("what was written", got, want)
		e.ok(c.Write(e.ctx, make([]byte, 8), r, 0))
		e.ok(errOf(c.FetchAdd(e.ctx, r, 0, 5)))
		e.ok(errOf(c.CompareSwap(e.ctx, r, 0, 5, 7)))
		if old, err := c.FetchAdd(e.ctx, r, 0, 0); old != 7 || err != nil {
			e.Fatalf("the word holds %d, want 7: %v", old, err)
		}
		ops[i].Kind, ops[i].Level = weft.OpWrite, weft.Delivered
	}
	e.post(c, cq, ops...)
	e.succeed(cq, len(ops))
}

func TestShmMapsOnlyWhatItShould(t *testing.T) {
	e := overShm(t)
	p, d := e.puppet(nil), e.open()
	p.join(d)
	mappings := func() []sharedMapping {
		all, err := sharedMappings(p.pid)
		e.ok(err)
		return all
	}
	register := func(buf []byte) *weft.Region {
		r, err := d.Register(buf, allRights)
		e.ok(err)
		return r
	}
	const size = 64 * kib
	base := mappings()
	for name, c := range map[string]struct {
		region *weft.Region
		want   string
	}{
		"writable":                {e.alloc(d, size, allRights), "read-write"},
		"read-only":               {e.alloc(d, size, weft.RemoteRead), "read-only"},
		"reads and atomics":       {e.alloc(d, size, weft.RemoteRead|weft.RemoteAtomic), "read-only"},
		"local":                   {e.alloc(d, size, weft.Local), ""},
		"hosted":                  {e.alloc(d, size, allRights, weft.Hosted()), ""},
		"registered":              {register(make([]byte, size)), ""},
		"registered inside Alloc": {register(e.alloc(d, size, allRights).Bytes()[:kib]), ""},
	} {
		if a := p.try(order{Verb: "read", Regions: []weft.RemoteRegion{c.region.Remote()}}); (a.Err != "") != (name == "local") {
			e.Errorf("%s: a read gave %q", name, a.Err)
		}
		got := ""
		for _, m := range mappings() {
			if !slices.Contains(base, m) {
				got += map[bool]string{false: "read-only", true: "read-write"}[m.writable]
			}
		}
		if got != c.want {
			e.Errorf("%s: the peer's mapping is %q, want %q", name, got, c.want)
		}
		e.ok(c.region.Close())
		e.eventually("the idle peer lets go of a closed region", func() bool { return slices.Equal(mappings(), base) })
	}
}

func TestShmUsesNothingInTheFileSystem(t *testing.T) {
	e := overShm(t)
	d := e.duel(1)
	proc := fmt.Sprint("/proc/", d.pid)
	d.freeze()
	defer d.kill()
	read := func(name string) string {
		text, err := os.ReadFile(proc + name)
		e.ok(err)
		return string(text)
	}
	shared := 0
	for line := range strings.Lines(read("/maps")) {
		if strings.HasSuffix(strings.Fields(line)[1], "s") {
			if shared++; !strings.Contains(line, "/memfd:weft") {
				e.Errorf("shared memory that is no memfd: %s", line)
			}
		}
	}
	fds, err := os.ReadDir(proc + "/fd")
	e.ok(err)
	sockets, named := read("/net/unix"), 0
	for _, fd := range fds {
		to, err := os.Readlink(proc + "/fd/" + fd.Name())
		e.ok(err)
		n, _ := strconv.Atoi(fd.Name()) // they are all numbers
		// Go's runtime keeps its cgroup's limits open, and a shell may hand down /dev/null.
		if n > 2 && strings.HasPrefix(to, "/") && to != os.DevNull && !strings.HasPrefix(to, "/memfd:") && !strings.HasPrefix(to, "/sys/") {
			e.Errorf("an open file: %s", to)
		}
		for line := range strings.Lines(sockets) {
			if f := strings.Fields(line); len(f) == 8 && to == "socket:["+f[6]+"]" && n > 2 {
				if named++; f[7][0] != '@' {
					e.Errorf("a socket with a path: %s", f[7])
				}
			}
		}
	}
	if shared < 2 || named == 0 {
		e.Errorf("found %d shared mappings and %d named sockets, so the test looked in the wrong place", shared, named)
	}
}

// staysOnTCP checks one side's account of a connection.
func (e *env) staysOnTCP(provider, passedOver, why string) {
	e.Helper()
	if provider != tcp || !strings.Contains(passedOver, "[shm: ") || !strings.Contains(passedOver, why) {
		e.Errorf("connected over %s, passing over %q; want %s, and %q", provider, passedOver, tcp, why)
	}
}

// strangers connects two puppets that cannot share memory.
func (e *env) strangers(dialer, listener *puppet, addr, why string) {
	e.Helper()
	addr = listener.do(order{Verb: "listen", Words: []string{addr}}).Addr
	for _, a := range []answer{dialer.do(order{Verb: "dial", Words: []string{addr}}), listener.do(order{Verb: "accept"})} {
		e.staysOnTCP(a.Provider, a.PassedOver, why)
	}
	dialer.do(order{Verb: "read", Regions: []weft.RemoteRegion{listener.region("alloc", kib, allRights)}})
}

func TestAnotherUserStaysOnTCP(t *testing.T) {
	e := overShm(t)
	if os.Geteuid() != 0 {
		t.Skip("starting a process as another user needs root")
	}
	mine, other := e.puppet(nil), e.puppet(&syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}})
	e.strangers(mine, other, anyPort(), "different users")
	e.strangers(other, mine, anyPort(), "different users")
}

func TestAnotherNetworkNamespaceStaysOnTCP(t *testing.T) {
	e := overShm(t)
	if _, err := exec.LookPath("ip"); err != nil || os.Geteuid() != 0 {
		t.Skip("joining two network namespaces needs root, and ip from iproute2")
	}
	// Both are new, so the machine's own network is left alone.
	a, b := e.puppet(&syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}), e.puppet(&syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET})
	ip := func(format string, args ...any) order {
		return order{Verb: "ip", Words: strings.Fields(fmt.Sprintf(format, args...))}
	}
	if failure := a.try(ip("link add wire type veth peer name wire netns %d", b.pid)).Err; failure != "" {
		t.Skipf("this kernel makes no veth: %s", failure)
	}
	for i, p := range []*puppet{a, b} {
		p.do(ip("address add 192.0.2.%d/24 dev wire", i+1))
		p.do(ip("link set wire up"))
	}
	e.strangers(a, b, "192.0.2.2:0", "another network namespace")
}
