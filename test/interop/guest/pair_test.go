//go:build lab && linux

package guest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/test/lab"
)

// In these tests this guest has the server and the firewall, and the second guest
// has the client.

// order starts a command in the second guest. Wait returns its output, which
// ends with its exit status.
func (e env) order(command ...string) (wait func() string) {
	e.Helper()
	file := func(name string) string { return filepath.Join(os.Getenv("RDMA_VM_XCHG"), name) }
	e.ok(os.WriteFile(file("draft"), []byte("exec timeout 100 "+lab.Quote(command...)), 0o600))
	e.ok(os.Rename(file("draft"), file("order")))
	var answer []byte
	wait = func() string {
		e.await("the second guest", func() bool {
			if answer != nil {
				return true
			}
			b, err := os.ReadFile(file("answer"))
			if !errors.Is(err, fs.ErrNotExist) {
				e.ok(errors.Join(err, os.Remove(file("answer"))))
				answer = b
			}
			return answer != nil
		})
		return string(answer)
	}
	e.Cleanup(func() { wait() }) // or the next test would get this one's answer
	return wait
}

// dialing is what dialChild is to do, and dialed what came of it.
type (
	dialing struct {
		Addr      string
		Providers []string
		Config    weft.ConnConfig
		Size      int  // of the message that it sends, to be echoed
		Again     bool // only a second dial counts
	}
	dialed struct {
		Took                    time.Duration
		Provider, Reason, Error string
	}
)

func dialChild(ctx context.Context, arg string) error {
	var job dialing
	if err := json.Unmarshal([]byte(arg), &job); err != nil {
		return err
	}
	d, err := openDomain(job.Providers...)
	if err != nil {
		return err
	}
	defer d.Close()
	if job.Again {
		if _, err := d.Dial(ctx, job.Addr, &job.Config); err != nil {
			return err
		}
	}
	began := time.Now()
	c, err := d.Dial(ctx, job.Addr, &job.Config)
	result := dialed{Took: time.Since(began)}
	if err == nil {
		result.Provider, result.Reason = c.Info().Provider, passedOver(c.Info(), "verbs")
		msg := pattern(job.Size, 1)
		if err = c.Send(ctx, msg); err == nil {
			_, err = c.Recv(ctx, msg)
		}
	}
	if err != nil {
		result.Error = err.Error()
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}

// dialedBy has the second guest dial an echo server here, which starts to accept
// only when ready has returned. It counts the connections that the server gets.
func (e env) dialedBy(job dialing, ready func()) (result dialed, accepted int) {
	e.Helper()
	return e.dialedAt(self, job, ready)
}

func (e env) dialedAt(host string, job dialing, ready func()) (result dialed, accepted int) {
	e.Helper()
	l := e.listen(e.open(job.Providers...), host, &weft.ConnConfig{Wire: job.Config.Wire})
	job.Addr = l.Addr().String()
	arg, err := json.Marshal(job)
	e.ok(err)
	wait := e.order(child("dial", string(arg))...)
	if ready != nil {
		ready()
	}
	serving := inBackground(func() error {
		for ; ; accepted++ {
			c, err := l.Accept(e.ctx)
			if err != nil {
				return err
			}
			go func() { // the client reports any failure
				msg := make([]byte, job.Size)
				if n, err := c.Recv(e.ctx, msg); err == nil {
					_ = c.Send(e.ctx, msg[:n])
				}
			}()
		}
	})
	out := wait()
	l.Close()
	if err := <-serving; !errors.Is(err, net.ErrClosed) {
		e.Error(err)
	}
	if err := json.NewDecoder(strings.NewReader(out)).Decode(&result); err != nil {
		e.Fatal(out)
	}
	return result, accepted
}

// A connection request goes to queue pair 1 and has attribute 0x10. Its next field
// after the header names the attempt, and is the same when the kernel resends it.
const (
	isRequest = "udp dport 4791 @th,104,24 1 @th,352,16 0x10"
	attemptID = "@th,416,32"

	dropFirstRequest = isRequest + " numgen inc mod 9999 0 drop"
	dropLargePackets = "udp dport 4791 meta length gt 700 drop"
)

// firewall counts connection requests and then applies a rule, until the test ends.
func (e env) firewall(rule string) {
	e.Helper()
	e.must("/usr/sbin/nft", fmt.Sprintf(`table ip lab {
		set attempts { typeof %s; flags dynamic; }
		chain in { type filter hook input priority 0; %s add @attempts { %[1]s counter }; %[3]s
		}
	}`, attemptID, isRequest, rule))
	e.Cleanup(func() { start(e.T).must("/usr/sbin/nft", "delete table ip lab") })
}

// requests returns the number of attempts that the firewall has seen, and of
// packets that only repeated one.
func (e env) requests() (attempts, resent int) {
	e.Helper()
	for _, m := range regexp.MustCompile(`packets (\d+)`).FindAllStringSubmatch(e.must("/usr/sbin/nft", "list set ip lab attempts").String(), -1) {
		n, _ := strconv.Atoi(m[1]) // digits
		attempts, resent = attempts+1, resent+n-1
	}
	return attempts, resent
}

var adapterOnly = []string{"verbs"}

func TestPairUpgradesByItself(t *testing.T) {
	e := start(t)
	if got, _ := e.dialedBy(dialing{Size: frameSize}, nil); got.Provider != "verbs" || got.Error != "" {
		t.Errorf("with no configuration: %+v", got)
	}
}

func TestPairDoctor(t *testing.T) {
	e := start(t)
	e.allClear(e.order(*weftPath, "doctor", "--provider", "verbs", "--rounds", "200", e.serve(*weftPath))())
}

func TestPairLostRequest(t *testing.T) {
	e := start(t)
	e.run("stock", func(e env) {
		e.firewall(dropFirstRequest)
		port := freshPort()
		e.spawn(stockRping("-s", self, port, 64)...).listensOn(port)
		began := time.Now()
		e.pinged(e.order(stockRping("-c", self, port, 64)...)())
		took := time.Since(began)
		if attempts, resent := e.requests(); attempts != 1 || resent < 1 || took < 4*time.Second {
			e.Errorf("it should wait for the kernel to resend, but made %d attempts with %d resent", attempts, resent)
		}
		e.Log("took ", took)
	})
	e.eachWire(func(e env, wire weft.Wire) {
		e.run("none lost", func(e env) {
			got, accepted := e.dialedBy(dialing{Providers: adapterOnly, Config: weft.ConnConfig{Wire: wire}}, nil)
			if e.Log("took ", got.Took); got.Error != "" || accepted != 1 {
				e.Errorf("%+v, with %d accepted", got, accepted)
			}
		})
		// A slow guest may make further attempts, but need not wait for the kernel.
		for _, interval := range []time.Duration{0, 1500 * time.Millisecond} {
			e.run(fmt.Sprint("interval ", interval), func(e env) {
				e.firewall(dropFirstRequest)
				got, accepted := e.dialedBy(dialing{Providers: adapterOnly, Config: weft.ConnConfig{Wire: wire, RetryInterval: interval}}, nil)
				attempts, resent := e.requests()
				e.Logf("took %v, in %d attempts", got.Took, attempts)
				if got.Error != "" || accepted != 1 || attempts < 2 || resent != 0 || got.Took < max(interval, 250*time.Millisecond) {
					e.Errorf("%+v, with %d accepted and %d resent", got, accepted, resent)
				}
			})
		}
		e.run("no retry, and a limit", func(e env) {
			e.firewall(dropFirstRequest)
			cfg := weft.ConnConfig{Wire: wire, RetryInterval: -1, DialTimeout: 2 * time.Second}
			got, accepted := e.dialedBy(dialing{Providers: adapterOnly, Config: cfg}, nil)
			if attempts, _ := e.requests(); got.Error == "" || accepted != 0 || attempts > 1 {
				e.Errorf("%+v, with %d accepted of %d attempts", got, accepted, attempts)
			}
			e.Log(got.Error)
		})
	})
}

func TestPairSlowServer(t *testing.T) {
	e := start(t)
	// dawdle lets several retry intervals pass after the first request.
	dawdle := func(e env) {
		e.await("a request", func() bool {
			attempts, _ := e.requests()
			return attempts > 0
		})
		time.Sleep(time.Second)
	}
	e.eachWire(func(e env, wire weft.Wire) {
		e.firewall("")
		got, accepted := e.dialedBy(dialing{Providers: adapterOnly, Config: weft.ConnConfig{Wire: wire}}, func() { dawdle(e) })
		if attempts, _ := e.requests(); got.Error != "" || accepted != 1 {
			e.Errorf("%+v, with %d accepted of %d attempts", got, accepted, attempts)
		}
	})
	e.run("stock", func(e env) {
		e.firewall("")
		port := freshPort()
		stock := e.spawn(stockRping("-s", self, port, 64)...).listensOn(port)
		e.ok(stock.cmd.Process.Signal(syscall.SIGSTOP))
		wait := e.order(weftRping(64, "--timeout", "20s", self+":"+port)...)
		dawdle(e)
		e.ok(stock.cmd.Process.Signal(syscall.SIGCONT))
		if e.says(wait(), "over verbs", "exit 0"); e.Failed() {
			e.Fatal(stock)
		}
		e.pinged(stock.exits(0).String())
	})
}

// However long the dialer would wait, it must fall back before the listener gives up.
func TestPairAdapterUnreachable(t *testing.T) {
	e := start(t)
	e.firewall("udp dport 4791 drop")
	got, _ := e.dialedBy(dialing{Providers: []string{"verbs", "iwarp"}, Config: weft.ConnConfig{DialTimeout: time.Minute}}, nil)
	if got.Provider != "iwarp" || got.Error != "" {
		e.Errorf("%+v", got)
	}
	e.says(got.Reason, "not answered", "4791")
}

func TestPairLargePacketsDropped(t *testing.T) {
	e := start(t)
	e.firewall(dropLargePackets)
	e.run("stock", func(e env) {
		port := freshPort()
		e.spawn(stockRping("-s", self, port, 4096)...).listensOn(port)
		out := e.order(append([]string{"timeout", "3"}, stockRping("-c", self, port, 4096)...)...)()
		if strings.Contains(out, "ping data") || strings.Contains(out, "MTU") {
			e.Errorf("it should stall and not say why:\n%s", out)
		}
	})
	e.run("fallback", func(e env) {
		got, _ := e.dialedBy(dialing{Providers: []string{"verbs", "iwarp"}, Size: frameSize}, nil)
		if e.Log(got.Reason); got.Provider != "iwarp" || got.Error != "" {
			e.Errorf("%+v", got)
		}
		e.says(got.Reason, "large", "MTU")
	})
	e.eachWire(func(e env, wire weft.Wire) {
		got, _ := e.dialedBy(dialing{Providers: adapterOnly, Config: weft.ConnConfig{Wire: wire}, Size: 4096}, nil)
		e.Log(got.Error)
		e.says(got.Error, "large", "MTU")
	})
}
