//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/bench/duel"
	"github.com/weft/weft/bench/harness"
)

// What this program tells its copies.
const (
	insideVariable = "WEFT_BENCH_INSIDE"
	listenVariable = "WEFT_BENCH_LISTEN"
	dialVariable   = "WEFT_BENCH_DIAL"
)

// enterNamespace runs this program again with a network of its own, and returns only in that copy.
func enterNamespace() {
	if os.Getenv(insideVariable) != "" {
		if err := ip(context.Background(), nil, "link set lo up"); err != nil {
			harness.Exit(err)
		}
		return
	}
	harness.Main(func(ctx context.Context) error {
		c := harness.Self(os.Args[1:]...)
		c.Env, c.Show = []string{insideVariable + "=1"}, true
		c.Attr = syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		p, err := c.Start(ctx)
		if err != nil {
			return fmt.Errorf("cannot make a network namespace: %w", err)
		} else if _, err := p.Wait(); err != nil {
			os.Exit(1) // it has said why
		}
		return nil
	})
}

func ip(ctx context.Context, prefix []string, commands ...string) error {
	for _, c := range commands {
		if _, err := harness.Run(ctx, append(append(prefix, "ip"), strings.Fields(c)...)...); err != nil {
			return err
		}
	}
	return nil
}

// layVeth puts the server in a second namespace, behind a veth pair.
func layVeth(ctx context.Context) (duel.Network, error) {
	holder, err := harness.Command{Line: []string{"cat"}, Attr: syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}}.Start(ctx)
	if err != nil {
		return duel.Network{}, err
	}
	pid := strconv.Itoa(holder.ID())
	enter := []string{"nsenter", "--net", "--target", pid}
	return duel.Network{Server: enter, Env: []string{listenVariable + "=192.0.2.2"}}, errors.Join(
		ip(ctx, nil, "link add near type veth peer name far netns "+pid, "addr add 192.0.2.1/24 dev near", "link set near up"),
		ip(ctx, enter, "addr add 192.0.2.2/24 dev far", "link set far up"))
}

// tunnelMTU is that of jumbo frames, so that the relay's own work is small beside that of the two sides.
const tunnelMTU = 9000

var tunnels int

// delayed lays out a path with a round trip and no other limit. It is a TUN device that sends
// each packet back late with its addresses swapped, so both sides have the kernel's own TCP.
func delayed(trip time.Duration) func(context.Context) (duel.Network, error) {
	return func(ctx context.Context) (duel.Network, error) {
		tunnels++
		name, subnet := fmt.Sprint("delay", tunnels), fmt.Sprintf("198.18.%d.", tunnels)
		tun, err := openTUN(name)
		if err != nil {
			return duel.Network{}, fmt.Errorf("cannot make a TUN device: %w", err)
		}
		context.AfterFunc(ctx, func() { _ = tun.Close() })
		go relay(tun, trip/2)
		return duel.Network{Env: []string{listenVariable + "=" + subnet + "1", dialVariable + "=" + subnet + "2"}},
			ip(ctx, nil, "addr add "+subnet+"1/24 dev "+name, fmt.Sprintf("link set %s mtu %d txqueuelen 10000 up", name, tunnelMTU))
	}
}

func openTUN(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), name), nil
}

func relay(tun *os.File, delay time.Duration) {
	type packet struct {
		b   []byte
		due time.Time
	}
	line := make(chan packet, 1<<16)
	defer close(line)
	go func() {
		for p := range line {
			time.Sleep(time.Until(p.due))
			_, _ = tun.Write(p.b) // a network may drop it
		}
	}()
	for room := []byte(nil); ; {
		if len(room) < tunnelMTU {
			room = make([]byte, 4<<20)
		}
		n, err := tun.Read(room)
		if err != nil {
			return
		} else if n < 20 || room[0]>>4 != 4 {
			continue
		}
		from, to := (*[4]byte)(room[12:]), (*[4]byte)(room[16:])
		*from, *to = *to, *from // which changes no checksum
		line <- packet{room[:n], time.Now().Add(delay)}
		room = room[n:]
	}
}
