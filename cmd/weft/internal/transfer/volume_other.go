//go:build !linux

package transfer

import (
	"errors"
	"os"
)

func startWriteback(*os.File, int64, int64) {}
func syncsAsAWhole(*os.File) bool           { return false }
func syncVolume(*os.File) error             { return errors.ErrUnsupported }
func announce(*os.File)                     {}
func sweep(*os.Root, *os.File)              {}
