//go:build !linux || android || !(amd64 || arm64)

package ibv

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"
)

var errPlatform = fmt.Errorf("verbs need Linux on amd64 or arm64, not %s/%s: %w", runtime.GOOS, runtime.GOARCH, errors.ErrUnsupported)

const mutexWords = 0

var callTrampoline, fastTrampoline uintptr

// cgocall is out of reach: with nothing loaded there is no object to call it on.
func cgocall(uintptr, unsafe.Pointer) { panic(errPlatform) }

func quickcall(uintptr, unsafe.Pointer) { panic(errPlatform) }

func load(...*library) error { return errPlatform }

// Alloc fails on this platform.
func Alloc[T any](int) ([]T, error) { return nil, errPlatform }

// Free has nothing to release on this platform.
func Free[T any]([]T) error { return nil }
