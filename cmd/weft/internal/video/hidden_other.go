//go:build !windows

package video

import "io/fs"

// hidden is for Windows' attribute. Elsewhere the name says it.
func hidden(fs.FileInfo) bool { return false }
