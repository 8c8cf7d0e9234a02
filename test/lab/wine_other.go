//go:build !windows

package lab

// UnderWine reports whether this program runs under Wine, and not on Windows itself.
func UnderWine() bool { return false }
