package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"golang.org/x/sys/unix"
)

func TestFramesStatusLine(t *testing.T) {
	t.Parallel()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skipf("there are no terminals here: %v", err)
	}
	defer screen.Close()
	n, err := unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0)
	}
	terminal, opened := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil || opened != nil {
		t.Fatal(err, opened)
	}
	recv, addr := startFramesRecv(t, "")
	send := exec.CommandContext(t.Context(), "weft", "frames", "send", "--lossless", "--size=1k", "--count=30", addr)
	send.Stdout, send.Stderr = terminal, terminal
	err = send.Run()
	terminal.Close()
	shown, _ := io.ReadAll(screen) // which ends in an error once the other side is closed
	if err != nil || !regexp.MustCompile(`(?s)connected to `+addr+` over \w+\r\n.*\rconnected: \d+ delivered, 0 dropped.*\r +\rsent 30`).Match(shown) {
		t.Errorf("got %v, and on the screen %q", err, shown)
	}
	if _, log := recv.end(0); log != "" {
		t.Errorf("off a terminal the receiver said %q", log)
	}
}
