package lab

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	ownNamespace = "/proc/thread-self/ns/net"
	vethName     = "wire"
)

// Unshared returns a command that runs in a new network namespace, where it may call
// NewVeth. If the system allows no such thing it skips the test, or with CI=true fails it.
func Unshared(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	RequireProgram(t, "unshare", "util-linux")
	unshare := func(words ...string) *exec.Cmd {
		flags := []string{"--net"}
		if os.Geteuid() != 0 {
			flags = append(flags, "--map-root-user")
		}
		cmd := exec.CommandContext(t.Context(), "unshare", append(flags, words...)...)
		cmd.Env = append(os.Environ(), "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
		return cmd
	}
	if out, err := unshare("ip", "link", "add", "name", "one", "type", "veth", "peer", "name", "other").CombinedOutput(); err != nil {
		missing(t, fmt.Sprintf("this needs ip from iproute2, veth, and root or user namespaces: %v: %s", err, out))
	}
	return unshare(append([]string{program}, args...)...)
}

// Veth joins the process's network namespace, at NearAddr, to a second one at FarAddr.
// Both last as long as the process does.
type Veth struct{ far *os.File }

// NewVeth makes the second namespace and the link. It refuses unless the process's own
// namespace is unused, as in a command from Unshared.
func NewVeth() (*Veth, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 {
			return nil, fmt.Errorf("this network namespace is in use: %s is up", i.Name)
		}
	}
	v := new(Veth)
	err = visit(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		v.far, err = os.Open(ownNamespace)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := v.ip(fmt.Sprintf("link add name %s type veth peer name %[1]s netns /proc/self/fd/3", vethName)); err != nil {
		return nil, err
	}
	// Without gso_max_segs, TCP would hand over packets of 64 KiB whatever the MTU.
	configure := func(addr string) error {
		return v.ip("link set lo up", fmt.Sprintf("address add %s/24 dev %s", addr, vethName),
			fmt.Sprintf("link set %s mtu %d gso_max_segs 1 up", vethName, VethMTU))
	}
	return v, errors.Join(configure(NearAddr), v.Far(func() error { return configure(FarAddr) }))
}

// ip runs commands of ip in the calling thread's namespace, with the far one as descriptor 3.
func (v *Veth) ip(commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin, cmd.ExtraFiles = strings.NewReader(strings.Join(commands, "\n")+"\n"), []*os.File{v.far}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w: %s", commands, err, out)
	}
	return nil
}

// Far calls f in the far namespace. Sockets that f makes on its own goroutine stay there.
func (v *Veth) Far(f func() error) error {
	return visit(func() error { return unix.Setns(int(v.far.Fd()), unix.CLONE_NEWNET) }, f)
}

// visit calls f on a thread that enter has moved to another namespace, and brings the thread back.
func visit(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(ownNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		return fmt.Errorf("cannot enter a network namespace: %w", err)
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(err) // any goroutine might get this thread
		}
	}()
	return f()
}

// Traffic is what has crossed a Veth in one direction.
type Traffic struct{ Bytes, Packets int64 }

// Traffic returns the counters of the far end.
func (v *Veth) Traffic() (in, out Traffic, err error) {
	err = v.Far(func() error {
		table, err := os.ReadFile("/proc/thread-self/net/dev")
		if err != nil {
			return err
		}
		var other int64
		_, row, _ := strings.Cut(string(table), vethName+":")
		_, err = fmt.Sscan(row, &in.Bytes, &in.Packets, &other, &other, &other, &other, &other, &other, &out.Bytes, &out.Packets)
		return err
	})
	return in, out, err
}
