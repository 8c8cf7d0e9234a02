package adapter

import (
	"slices"
	"sync"

	"github.com/weft/weft/internal/memory"
	"github.com/weft/weft/internal/provider"
)

// Set is a domain's adapters, and decides where its regions are pinned. Each registration counts
// against the locked-memory limit, so that is at first on one adapter only: the one in use. Another pins
// a region when one of its connections needs it. It is safe for concurrent use.
//
// Until there is a connection the first adapter is a guess. If that proves wrong, and no
// foreign peer may have been given its keys, it lets the regions go.
type Set struct {
	regions *memory.Table
	hosting func(error)

	moving sync.RWMutex // held for reading while a region is pinned on the guess

	mu      sync.Mutex
	used    []*Device // those that have had a connection; the first is where keys come from
	guess   *Device
	foreign bool
}

// NewSet returns a set with no adapters.
func NewSet(env provider.Env) *Set {
	s := &Set{regions: env.Regions, hosting: env.Hosting}
	if s.hosting == nil {
		s.hosting = func(error) {}
	}
	return s
}

// Expect says what kind of peer the domain listens for, or dials.
func (s *Set) Expect(o provider.Options) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.foreign = s.foreign || o.Foreign
}

// Home returns the adapter where Pin registers, or nil if that is the first.
func (s *Set) Home() *Device {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.used) > 0 {
		return s.used[0]
	}
	return s.guess
}

// Pin is provider.Pinner's. A region that is Required is pinned on every adapter in use.
func (s *Set) Pin(r *memory.Region, first func() (*Device, error)) (t provider.Target, err error) {
	s.moving.RLock()
	defer s.moving.RUnlock()
	atomics := r.AdapterAtomics
	r.AdapterAtomics = false
	home := s.Home()
	if home == nil {
		if home, err = first(); err != nil {
			return t, err
		}
	}
	s.mu.Lock()
	others := slices.Clone(s.used)
	if len(others) == 0 {
		s.guess = home
	}
	s.mu.Unlock()
	p, err := home.pin(r)
	for _, d := range others {
		if err == nil && r.Required {
			_, err = d.pin(r)
		}
	}
	if err != nil {
		return t, err
	}
	r.AdapterAtomics = atomics && p.keys.Granted&RemoteAtomic != 0
	return p.target(), nil
}

// use notes that d has a connection.
func (s *Set) use(d *Device, foreign bool) {
	s.mu.Lock()
	wrong := s.guess
	if s.guess = nil; wrong == d || s.foreign {
		wrong = nil
	}
	if foreign {
		s.used = slices.Insert(slices.DeleteFunc(s.used, func(e *Device) bool { return e == d }), 0, d)
	} else if !slices.Contains(s.used, d) {
		s.used = append(s.used, d)
	}
	s.mu.Unlock()
	if wrong == nil {
		return
	}
	s.moving.Lock()
	defer s.moving.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock() // so that it cannot come into use meanwhile
	if !slices.Contains(s.used, wrong) {
		wrong.unpinAll(false)
	}
}

// Forget has regions no longer pinned on d, which has gone.
func (s *Set) Forget(d *Device) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used = slices.DeleteFunc(s.used, func(e *Device) bool { return e == d }); s.guess == d {
		s.guess = nil
	}
}
