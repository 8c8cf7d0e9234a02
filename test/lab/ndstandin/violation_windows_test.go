package ndstandin

import (
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/windows"
)

// mistake causes one kind of violation, and checks how the stand-in refuses it.
type mistake struct {
	kind, name, settings string
	make                 func(r *rig)
}

var mistakes = []mistake{
	{"argument", "InfoVersion 1", "", func(r *rig) {
		info, size := [24]uint32{1}, uint32(96)
		r.refused(r.adapter.call(query, ptr(&info), ptr(&size)))
	}},
	{"argument", "wrong IID", "", func(r *rig) {
		r.refused(r.adapter.call(createConnector, ptr(iidListener), uintptr(r.file), ptr(new(*object))))
	}},
	{"argument", "foreign handle", "", func(r *rig) {
		r.refused(r.adapter.call(createConnector, ptr(iidConnector), uintptr(r.port), ptr(new(*object))))
	}},
	{"flags", "remote write without local write", "", func(r *rig) {
		r.refused(r.do(r.emptyRegion(), register, ptr(new(int64)), 8, 4))
	}},
	{"flags", "inline read", "inline=61", func(r *rig) {
		a, _ := r.pair()
		r.refused(a.qp.call(read, 0, 0, 0, 0, 0, inline))
	}},
	{"limit", "deep CQ", "cq-depth=7", func(r *rig) {
		r.refused(r.adapter.call(createCQ, ptr(iidCQ), uintptr(r.file), 8, 0, 0, ptr(new(*object))))
	}},
	{"limit", "private data", "", func(r *rig) { r.is(r.end(16).dial(9, strings.Repeat("x", 57))(), 0xC0000206) }},
	{"limit", "two read SGEs", "", func(r *rig) {
		a, _ := r.pair()
		m := r.region(8, allRights)
		two := [2]sge{{&m.bytes[0], 1, m.local}, {&m.bytes[1], 1, m.local}}
		r.is(a.qp.call(read, 0, ptr(&two), 2, m.address(), uintptr(m.remote), 0), dataOverrun)
	}},
	{"limit", "long transfer", "transfer=7", func(r *rig) {
		a, _ := r.pair()
		r.is(a.qp.call(send, 0, r.region(8, 0).sge(0, 8), 1, 0), bufferOverflow)
	}},
	{"limit", "silent requests hold their slots", "", func(r *rig) {
		a, b := r.pair()
		for range 4 {
			r.ok(b.qp.call(receive, 0, 0, 0))
			r.ok(a.qp.call(send, 0, 0, 0, silent))
			r.ok(b.next().status)
		}
		r.is(a.qp.call(send, 0, 0, 0, 0), noMoreEntries)
	}},
	{"limit", "read with a limit of 0", "", func(r *rig) {
		a, b := r.end(16), r.end(16)
		b.reads = 0
		r.join(a, b)
		r.refused(b.qp.call(read, 0, 0, 0, 0, 0, 0))
	}},
	{"inline", "oversized", "inline=7", func(r *rig) {
		a, _ := r.pair()
		r.refused(a.qp.call(send, 0, r.region(8, 0).sge(0, 8), 1, inline))
	}},
	{"empty", "SGE", "", func(r *rig) { r.refused(r.end(16).qp.call(receive, 0, r.region(8, localWrite).sge(0, 0), 1)) }},
	{"empty", "region", "", func(r *rig) { r.refused(r.do(r.emptyRegion(), register, ptr(new(int64)), 0, 0)) }},
	{"unregistered", "another buffer's token", "", func(r *rig) {
		a, _ := r.pair()
		r.ok(a.qp.call(send, 0, ptr(&sge{new(byte), 1, r.region(8, 0).local}), 1, 0))
		r.is(a.next().status, accessViolation)
	}},
	{"unregistered", "remote token in an SGE", "", func(r *rig) {
		a, _ := r.pair()
		m := r.region(8, 0)
		r.ok(a.qp.call(send, 0, ptr(&sge{&m.bytes[0], 1, m.remote}), 1, 0))
		r.is(a.next().status, accessViolation)
	}},
	{"unregistered", "deregistered after posting", "", func(r *rig) {
		a, b := r.pair()
		m := r.region(8, localWrite)
		r.ok(b.qp.call(receive, 0, m.sge(0, 8), 1))
		r.deregister(m)
		r.ok(a.qp.call(send, 0, r.region(8, 0).sge(0, 8), 1, 0))
		r.is(b.next().status, accessViolation)
	}},
	{"rights", "read without the sink flag", "", func(r *rig) {
		a, _ := r.pair()
		m := r.region(8, localWrite|remoteRead)
		r.ok(a.qp.call(read, 0, m.sge(0, 4), 1, m.address(), uintptr(m.remote), 0))
		r.is(a.next().status, accessViolation)
	}},
	{"rights", "receive without local write", "", func(r *rig) { r.ok(r.end(16).qp.call(receive, 0, r.region(8, 0).sge(0, 8), 1)) }},
	{"remote-access", "token in host order", "", func(r *rig) {
		m := r.region(8, allRights)
		refusedAccess(r, write, m.address(), m.local)
	}},
	{"remote-access", "write past the end", "", func(r *rig) {
		m := r.region(8, allRights)
		refusedAccess(r, write, m.address()+1, m.remote)
	}},
	{"remote-access", "write without the right", "", func(r *rig) {
		m := r.region(8, localWrite|remoteRead)
		refusedAccess(r, write, m.address(), m.remote)
	}},
	{"remote-access", "read without the right", "", func(r *rig) {
		m := r.region(8, remoteWrite)
		refusedAccess(r, read, m.address(), m.remote)
	}},
	{"no-receive", "second send", "flush=never", func(r *rig) {
		a, b := r.pair()
		r.ok(b.qp.call(receive, 0, 0, 0))
		for range 3 {
			r.ok(a.qp.call(send, 0, 0, 0, 0))
		}
		for _, want := range []uint32{0, ioTimeout, canceled} {
			r.is(a.next().status, want)
		}
	}},
	{"short-receive", "by a byte", "", func(r *rig) {
		a, b := r.pair()
		m := r.region(16, localWrite)
		r.ok(b.qp.call(receive, 0, m.sge(0, 7), 1))
		r.ok(b.qp.call(receive, 0, m.sge(0, 8), 1))
		r.ok(a.qp.call(send, 0, m.sge(8, 8), 1, 0))
		r.is(b.next().status, bufferOverflow, dataOverrun)
		r.is(b.next().status, canceled)
		r.is(a.next().status, remoteError)
	}},
	{"overrun", "CQ of one", "", func(r *rig) {
		a, b := r.end(1), r.end(16)
		r.join(a, b)
		failed := r.begin(a.cq, notify, 0)
		r.ok(a.qp.call(write, 0, 0, 0, 0, 0, 0))
		r.ok(a.qp.call(write, 0, 0, 0, 0, 0, 0))
		r.is(failed(), bufferOverflow)
		r.ok(r.do(b.connector, watch))
	}},
	{"order", "Connect without Bind", "", func(r *rig) {
		e := r.end(16)
		r.refused(r.do(e.connector, connect, ptr(e.qp), ptr(loopback(9)), 16, 1, 1, 0, 0))
	}},
	{"order", "Send before CompleteConnect", "", func(r *rig) {
		a, b := r.end(16), r.end(16)
		l, port := r.listen()
		dialled := a.dial(port, "")
		r.ok(r.do(l, getRequest, ptr(b.connector)))
		b.accept()
		r.ok(dialled())
		r.refused(a.qp.call(send, 0, 0, 0, 0))
	}},
	{"order", "private data once connected", "", func(r *rig) {
		a, _ := r.pair()
		_, status := a.privateData()
		r.refused(status)
	}},
	{"order", "passive side first on iWARP", "transport=iwarp", func(r *rig) {
		_, b := r.pair()
		r.refused(b.qp.call(send, 0, 0, 0, 0))
	}},
	{"order", "token before the result", "finish=later", func(r *rig) {
		m := r.emptyRegion()
		registered := r.begin(m, register, ptr(new(int64)), 8, 0)
		r.is(m.call(localToken), 0)
		r.ok(registered())
		r.ok(r.do(m, deregister))
	}},
	{"order", "freed while registered", "", func(r *rig) {
		m := r.emptyRegion()
		page, _ := windows.VirtualAlloc(0, 4096, windows.MEM_COMMIT|windows.MEM_RESERVE, windows.PAGE_READWRITE)
		r.ok(r.do(m, register, page, 4096, localWrite))
		_ = windows.VirtualFree(page, 4096, windows.MEM_DECOMMIT)
		r.ok(r.do(m, deregister))
	}},
	{"overlapped", "reused while pending", "", func(r *rig) {
		cq, ov := r.end(16).cq, ptr(new(windows.Overlapped))
		r.is(cq.call(notify, 1, ov), pending)
		r.refused(cq.call(notify, 1, ov))
	}},
	{"overlapped", "result of an immediate call", "finish=now", func(r *rig) {
		m, ov := r.emptyRegion(), ptr(new(windows.Overlapped))
		r.ok(m.call(register, ptr(new(int64)), 8, 0, ov))
		r.refused(m.call(getOverlappedResult, ov, 0))
		r.ok(r.do(m, deregister))
	}},
	{"released", "CQ polled", "", func(r *rig) {
		e := r.end(16)
		r.release(e.cq)
		e.poll()
	}},
	{"released", "twice", "", func(r *rig) {
		m := r.emptyRegion()
		r.release(m)
		m.call(release)
	}},
	{"leak", "Release without Deregister", "", func(r *rig) { r.release(r.region(8, 0).object) }},
	{"wire", "wrong CRC", "crc=1", func(r *rig) {
		b := r.end(16)
		l, port := r.listen()
		c, err := net.Dial("tcp", "127.0.0.1:"+strconv.Itoa(port))
		if err != nil {
			r.Fatal(err)
		}
		defer c.Close()
		_, _ = io.WriteString(c, "MPA ID Req Frame\x00\x01\x00\x00")
		r.ok(r.do(l, getRequest, ptr(b.connector)))
		r.ok(b.accept()())
		_, _ = io.WriteString(c, "\x00\x0e\xc1\x40"+strings.Repeat("\x00", 16))
		got, _ := io.ReadAll(c)
		const reply, terminate = "MPA ID Rep Frame\x40\x01\x00\x00", "\x00\x16\x41\x47\x00\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00\x01\x00\x00\x00\x00\x20\x02"
		if !strings.HasPrefix(string(got), reply+terminate) {
			r.Errorf("the peer got %q, want a reply and a Terminate", got)
		}
	}},
}

func refusedAccess(r *rig, slot int, address uintptr, token uint32) {
	a, _ := r.pair()
	r.ok(a.qp.call(slot, 0, r.region(8, localWrite|readSink).sge(0, 8), 1, address, uintptr(token), 0))
	r.is(a.next().status, accessViolation, remoteError)
}

func TestViolations(t *testing.T) {
	tried := map[string]bool{}
	for _, m := range slices.Concat(mistakes, windowMistakes) {
		tried[m.kind] = true
		t.Run(m.kind+"/"+m.name, func(t *testing.T) {
			r := newRig(t, m.settings)
			m.make(r)
			r.saw(m.kind)
		})
	}
	text, _ := sources.ReadFile("testdata/audit.c")
	list := regexp.MustCompile(`(?s)violation_names\[V_KINDS\] = {(.*?)}`).FindSubmatch(text)
	for _, kind := range regexp.MustCompile(`[a-z-]+`).FindAll(list[1], -1) {
		if !tried[string(kind)] {
			t.Errorf("nothing here causes the violation %s", kind)
		}
	}
}

func TestLive(t *testing.T) {
	r := newRig(t, "")
	r.region(8, 0)
	r.listen()
	r.begin(r.end(16).cq, notify, 1)
	want := map[string]int{"adapter": 1, "file": 1, "region": 1, "registration": 1, "listener": 1, "cq": 1, "qp": 1, "connector": 1, "request": 1}
	if got := r.Live(); !maps.Equal(got, want) {
		t.Errorf("live: %v, want %v", got, want)
	}
}

func TestLog(t *testing.T) {
	if os.Getenv("NDSTANDIN_CHILD") != "" {
		newRig(t, "").adapter.call(createCQ, ptr(iidCQ), 0, 0, 0, 0, 0)
		os.Exit(3)
	}
	Use(t, "")
	log := filepath.Join(t.TempDir(), "log")
	child := exec.Command(os.Args[0], "-test.run=^TestLog$")
	child.Env = append(os.Environ(), "NDSTANDIN_CHILD=1", EnvLog+"="+log)
	out, _ := child.CombinedOutput()
	got, err := ReadLog(log)
	if err != nil || len(got) != 2 || got[0].Kind != "limit" || got[1] != (Violation{"leak", "live at exit: adapter=1 file=1"}) {
		t.Fatalf("the log has %q, %v; the child said:\n%s", got, err, out)
	}
	for _, v := range got {
		if !strings.Contains(string(out), v.String()) {
			t.Errorf("the child did not print %q:\n%s", v, out)
		}
	}
}
