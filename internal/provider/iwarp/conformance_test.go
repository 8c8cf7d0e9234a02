package iwarp

import (
	"context"
	"runtime"
	"testing"

	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/providertest"
)

var known = providertest.Known{Foreign: true, TCP: true, CRC: true, HoldsBack: true, Resizes: true, Gathers: true}

func TestConformance(t *testing.T) { known.Run(t, Open) }

func TestConformancePolled(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("TestConformance uses the polled socket already")
	}
	known.Run(t, func(provider.Env) (provider.Provider, error) { return &iwarp{adopt: adoptPolled}, nil })
}

// summed asks for the CRC wherever the choice is left to it.
type summed struct{ provider.Provider }

func (s summed) Dial(ctx context.Context, addr string, o provider.Options) (provider.QP, error) {
	if o.CRC == provider.CRCAuto {
		o.CRC = provider.CRCOn
	}
	return s.Provider.Dial(ctx, addr, o)
}

func TestConformanceWithCRC(t *testing.T) {
	known.Run(t, func(env provider.Env) (provider.Provider, error) {
		p, err := Open(env)
		return summed{p}, err
	})
}
