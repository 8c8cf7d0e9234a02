package main

import (
	"errors"
	"io"
	"net"
	"os"
	"time"
)

// listen handles connections for the life of the process.
func listen(handle func(net.Conn)) (addr string, err error) {
	l, err := net.Listen("tcp", loopback)
	if err != nil {
		return "", err
	}
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			go func() {
				defer c.Close()
				handle(c)
			}()
		}
	}()
	return l.Addr().String(), nil
}

// answering sends a byte for each record that store has taken.
func answering(store func(record []byte) error) func(net.Conn) {
	return func(c net.Conn) {
		for buf := make([]byte, recordSize); ; {
			if _, err := io.ReadFull(c, buf); err != nil || store(buf) != nil {
				return
			}
			if _, err := c.Write(buf[:1]); err != nil {
				return
			}
		}
	}
}

// listenPlain is the server that a log is compared with. It takes one client at a time.
func listenPlain(path string, size int64) (addr string, err error) {
	f, err := os.Create(path)
	for off := int64(0); off < size && err == nil; off += 4096 { // so that no sync has to allocate a block
		_, err = f.Write(make([]byte, 4096))
	}
	if err != nil {
		return "", err
	}
	if err := f.Sync(); err != nil {
		return "", err
	}
	var off int64
	return listen(answering(func(record []byte) error {
		_, err := f.WriteAt(record, off)
		off = (off + recordSize) % size
		return errors.Join(err, datasync(f))
	}))
}

// exchanges measures a client of answering.
func exchanges(addr string) measurement {
	return func() (float64, error) {
		c, err := net.Dial("tcp", addr)
		if err != nil {
			return 0, err
		}
		defer c.Close()
		answer := make([]byte, 1)
		return perCall(1, func() error {
			_, err := c.Write(record)
			if err == nil {
				_, err = io.ReadFull(c, answer)
			}
			return err
		})()
	}
}

// relay joins a client to addr, as a network would whose answers take that long.
// The client sees any failure as a lost connection.
func relay(from io.Reader, to io.Writer, addr string, delay time.Duration) {
	c, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	go func() {
		defer c.Close()
		_, _ = io.Copy(c, from)
	}()
	type answer struct {
		data []byte
		due  time.Time
	}
	answers := make(chan answer, 1024)
	go func() {
		defer close(answers)
		for buf := make([]byte, 64<<10); ; {
			n, err := c.Read(buf)
			if err != nil {
				return
			}
			answers <- answer{append([]byte(nil), buf[:n]...), time.Now().Add(delay)}
		}
	}()
	for a := range answers {
		time.Sleep(time.Until(a.due))
		_, _ = to.Write(a.data)
	}
}
