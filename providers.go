package weft

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/handshake"
	"github.com/weft/weft/internal/packet"
	"github.com/weft/weft/internal/provider"
	"github.com/weft/weft/internal/provider/iwarp"
	"github.com/weft/weft/internal/provider/netdirect"
	"github.com/weft/weft/internal/provider/shm"
)

// ProviderInfo describes a provider, or says why it is not used.
type ProviderInfo struct {
	Name    string
	Err     error // nil if it can be used
	Devices []DeviceInfo
}

// DeviceInfo describes one port of an adapter.
type DeviceInfo struct {
	Name    string
	Details map[string]string // state and limits, for people to read
}

// builtIn lists the providers, best first. One that has been registered under the
// same name takes its place.
var builtIn = []struct {
	handshake.Choice
	open provider.Opener
}{
	{handshake.Choice{Name: shm.Name, Adapter: packet.OtherAdapter}, shm.Open},
	{handshake.Choice{Name: "verbs", Twin: netdirect.Name, Adapter: packet.Verbs}, verbsNotImported},
	{handshake.Choice{Name: netdirect.Name, Twin: "verbs", Adapter: packet.NetDirect}, netdirect.Open},
	{handshake.Choice{Name: iwarp.Name, Adapter: packet.Software}, iwarp.Open},
}

// choice describes the provider with a name, before it is opened.
func choice(name string) handshake.Choice {
	for _, p := range builtIn {
		if p.Name == name {
			return p.Choice
		}
	}
	return handshake.Choice{Name: name, Adapter: packet.OtherAdapter}
}

// verbsNotImported stands in until package verbs registers the real provider.
func verbsNotImported(provider.Env) (provider.Provider, error) {
	if runtime.GOOS != "linux" {
		return nil, errs.New(errors.ErrUnsupported, "", "it needs Linux")
	}
	const remedy = `add import _ "github.com/weft/weft/verbs"`
	if devices, _ := os.ReadDir("/sys/class/infiniband"); len(devices) > 0 {
		return nil, errs.New(errors.ErrUnsupported, remedy, "an adapter is present but package verbs is not imported")
	}
	return nil, errs.New(errors.ErrUnsupported, "", "there is no adapter, and package verbs is not imported")
}

// activePort reports whether Linux has an adapter with an active port.
func activePort() bool {
	states, _ := filepath.Glob("/sys/class/infiniband/*/ports/*/state") // the pattern is sound
	return slices.ContainsFunc(states, func(name string) bool {
		state, _ := os.ReadFile(name) // unreadable: not active
		return bytes.Contains(state, []byte("ACTIVE"))
	})
}

var errInTheClear = errs.New(errors.ErrUnsupported, "", "it would send in the clear, and Config.TLS is set")

func opener(name string) provider.Opener {
	if open := provider.Registered(name); open != nil {
		return open
	}
	for _, p := range builtIn {
		if p.Name == name {
			return p.open
		}
	}
	return nil
}

func (d *Domain) openProviders(cfg Config) error {
	var all []string
	for _, p := range builtIn {
		all = append(all, p.Name)
	}
	names := cfg.Providers
	if len(names) == 0 {
		names = all
	}
	for i, name := range names {
		if opener(name) == nil || slices.Contains(names[:i], name) {
			return errs.New(nil, "choose from "+strings.Join(all, ", "), "provider %q is unknown, or listed twice", name)
		}
	}
	h := &d.host
	open := func(name string) handshake.Choice {
		c := choice(name)
		if cfg.TLS != nil && name != iwarp.Name {
			c.Err = errInTheClear
		} else if p, err := opener(name)(provider.Env{Device: cfg.Device, Regions: h.Regions, Logger: h.Logger, TLS: cfg.TLS,
			Hosting: func(err error) { h.WarnHosted(name, err) }, TrafficClass: cfg.TrafficClass, RetransmitTimeout: cfg.RetransmitTimeout,
			NetDirect: provider.NetDirect(cfg.NetDirect)}); err != nil {
			c.Err, c.Active = err, c.Adapter == packet.Verbs && activePort()
		} else {
			c.Provider = p
			_, c.Active = p.(provider.Pinner)
		}
		return c
	}
	if h.Meeting = open(iwarp.Name); h.Meeting.Err != nil {
		return h.Meeting.Err
	}
	var passed []handshake.Passed
	for _, name := range names {
		c := h.Meeting
		if name != c.Name {
			c = open(name)
		}
		if h.Choices = append(h.Choices, c); c.Err != nil {
			passed = append(passed, handshake.Passed{Name: name, Err: c.Err})
		} else if c.Provider.Describe().Shares {
			d.shares = true
		}
		if _, ok := c.Provider.(provider.Pinner); ok {
			h.Regions.Pinned = true
		}
	}
	if len(passed) == len(names) {
		return errors.Join(handshake.NoProvider(passed, "add iwarp to Config.Providers to allow plain TCP"), d.closeProviders())
	}
	return nil
}

func (d *Domain) closeProviders() error {
	failures := []error{d.host.Meeting.Provider.Close()}
	for _, c := range d.host.Choices {
		if c.Err == nil && c.Name != d.host.Meeting.Name {
			failures = append(failures, c.Provider.Close())
		}
	}
	return errors.Join(failures...)
}

// Providers describes the providers that the domain's Config allows, best first.
func (d *Domain) Providers() []ProviderInfo {
	closed := d.enter("providers")
	if closed == nil {
		defer d.busy.Done()
	}
	var infos []ProviderInfo
	for _, c := range d.host.Choices {
		info := ProviderInfo{Name: c.Name, Err: c.Err}
		if closed != nil {
			info.Err = closed
		} else if c.Err == nil {
			for _, dev := range c.Provider.Describe().Devices {
				info.Devices = append(info.Devices, DeviceInfo(dev))
			}
		}
		infos = append(infos, info)
	}
	return infos
}
