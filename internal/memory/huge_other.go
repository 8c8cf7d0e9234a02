//go:build !linux

package memory

// WantHugePages does nothing here. On Windows they take a privilege.
func (*Mapping) WantHugePages(bool) {}
