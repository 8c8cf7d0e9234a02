package shm

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"

	greeting "github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/inbox"
	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/iwarp"
)

// otherRelease dials through a relay that makes each side seem one version on to the other.
type otherRelease struct {
	*shm
	speechless bool // it cannot say why it was turned away, like the release with version 1
}

func (p otherRelease) Dial(ctx context.Context, addr string, o provider.Options) (provider.QP, error) {
	far, err := new(net.Dialer).DialContext(ctx, "unixpacket", "@"+addr)
	if err != nil {
		return nil, err
	}
	defer far.Close()
	name := "weft-shm-" + rand.Text()[:26]
	relay, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: "@" + name})
	if err != nil {
		return nil, err
	}
	defer relay.Close()
	go func() {
		near, err := relay.Accept()
		if err != nil {
			return
		}
		defer near.Close()
		for _, way := range [][2]net.Conn{{near, far}, {far, near}} {
			b := make([]byte, 2+maxData)
			if n, _ := way[0].Read(b); n >= 2 {
				b[1]++
				_, _ = way[1].Write(b[:n]) // the dial reports what does not arrive
			}
		}
	}()
	qp, err := p.shm.Dial(ctx, name, o)
	if err != nil && p.speechless {
		err = &provider.Rejected{}
	}
	return qp, err
}

func TestAnotherLayoutStaysOnTCP(t *testing.T) {
	t.Run("both name it", func(t *testing.T) { meetAnotherLayout(t, false) })
	t.Run("the listener names it unaided", func(t *testing.T) { meetAnotherLayout(t, true) })
}

func meetAnotherLayout(t *testing.T, speechless bool) {
	host := func(id uint64) *greeting.Host {
		logger := slog.New(slog.DiscardHandler)
		p, err := iwarp.Open(provider.Env{Logger: logger, Regions: memory.NewTable()})
		must(t, err)
		t.Cleanup(func() { _ = p.Close() })
		tcp := greeting.Choice{Name: iwarp.Name, Provider: p}
		return &greeting.Host{ID: id, Choices: []greeting.Choice{{Name: Name, Provider: otherRelease{newProvider(), speechless}}, tcp}, Meeting: tcp,
			PeerTimeout: patience, Window: inbox.MinWindow, Logger: logger, Failed: func(error) {}}
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	o := greeting.Options{Method: greeting.Weft}
	ln, err := host(1).Listen("127.0.0.1:0", o)
	must(t, err)
	defer ln.Close()
	var accepted *greeting.Terms
	done := make(chan error, 1)
	go func() {
		c, err := ln.Next(ctx)
		if err == nil {
			accepted, err = c.Accept(ctx, nil, nil)
		}
		done <- err
	}()
	dialled, err := host(2).Dial(ctx, ln.Addr().String(), o)
	must(t, err)
	must(t, <-done)
	for side, terms := range map[string]*greeting.Terms{"dialer": dialled, "listener": accepted} {
		terms.Close()
		why := fmt.Sprint(terms.Info.PassedOver)
		named := strings.Contains(why, fmt.Sprint("version ", version)) && strings.Contains(why, fmt.Sprint("version ", version+1))
		if terms.Info.Provider != iwarp.Name || named == (speechless && side == "dialer") {
			t.Errorf("the %s is on %s, passing over %s", side, terms.Info.Provider, why)
		}
	}
}
