//go:build !linux

package memory

import "errors"

// AllocSealed needs Linux.
func AllocSealed(int, Access) (*Mapping, error) { return nil, errors.ErrUnsupported }

// CloseFD has nothing to close.
func (m *Mapping) CloseFD() {}
