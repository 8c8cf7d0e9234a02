package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weft/weft/bench/harness"
)

// plainStream is stream on bare sockets: one write a frame, and one byte back to time it by.
func plainStream(ctx context.Context, n int) (result, error) {
	command := func(role string) harness.Command {
		return harness.Self("-plain", role, fmt.Sprint("-size=", *size), fmt.Sprint("-fps=", *fps), fmt.Sprint("-time=", *length))
	}
	return measure(ctx, n, command("recv"), func(addrs []string) harness.Command { return command(strings.Join(addrs, ",")) })
}

func plainRecv(count int) error {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "listening on", l.Addr())
	c, err := l.Accept()
	frame := make([]byte, *size)
	for i := 0; i < count && err == nil; i++ {
		if _, err = io.ReadFull(c, frame); err == nil {
			_, err = c.Write(frame[:1])
		}
	}
	return err
}

func plainSend(addrs string, count int) error {
	var conns []net.Conn
	for addr := range strings.SplitSeq(addrs, ",") {
		c, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		conns = append(conns, c)
	}
	frame, times, errs := make([]byte, *size), make([][]float64, len(conns)), make([]error, len(conns))
	for i := range frame { // as weft's test pattern. Some processors move lines of zeros faster.
		frame[i] = byte(i % 251)
	}
	tick := time.Tick(time.Duration(float64(time.Second) / *fps))
	for seq := range count {
		for at := 0; at+8 <= len(frame); at += 4096 { // as weft's test pattern changes
			binary.LittleEndian.PutUint64(frame[at:], uint64(seq+at))
		}
		<-tick
		began := time.Now()
		var sends sync.WaitGroup
		for i, c := range conns {
			sends.Go(func() {
				if _, errs[i] = c.Write(frame); errs[i] == nil {
					_, errs[i] = c.Read(make([]byte, 1))
				}
				times[i] = append(times[i], float64(time.Since(began).Microseconds()))
			})
		}
		sends.Wait()
		if err := errors.Join(errs...); err != nil {
			return err
		}
	}
	for _, t := range times {
		slices.Sort(t)
		if err := json.NewEncoder(os.Stdout).Encode(result{P50: t[len(t)/2], P99: t[(len(t)*99+99)/100-1]}); err != nil {
			return err
		}
	}
	return nil
}
