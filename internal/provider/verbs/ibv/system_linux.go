//go:build !android && (amd64 || arm64)

package ibv

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"github.com/ebitengine/purego"
)

// cgocall runs the C function at fn on the thread's own stack. With quickcall it is all
// of the runtime that is used here, and purego sets the runtime up for it without cgo.
//
// The frame stays on the goroutine's stack, as cgo's own frames do. That stack
// could move only if C called back into Go, which these libraries never do.
//
//go:linkname cgocall runtime.cgocall
//go:noescape
func cgocall(fn uintptr, frame unsafe.Pointer) int32

// quickcall is the second half of cgocall, runtime.asmcgocall, which only changes stacks.
//
//go:noescape
func quickcall(fn uintptr, frame unsafe.Pointer) int32

// The addresses of the trampolines, which take a frame and a fastFrame.
var callTrampoline, fastTrampoline uintptr

func load(libraries ...*library) error {
	// The loader keeps its reason for a failure per thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var err error
	if errnoLocation, err = purego.Dlsym(purego.RTLD_DEFAULT, "__errno_location"); err != nil {
		return fmt.Errorf("cannot find the C library's errno: %w", err)
	}
	for _, l := range libraries {
		err = errors.Join(err, l.load())
	}
	return err
}

func (l *library) load() error {
	handle, err := purego.Dlopen(l.name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return &LoadError{Library: l.name, Install: l.install, Err: err}
	}
	dlvsym, _ := purego.Dlsym(purego.RTLD_DEFAULT, "dlvsym")
	for _, s := range l.symbols {
		if dlvsym != 0 {
			s.addr, _ = invoke(dlvsym, num(handle), cString(s.name), cString(s.version))
		} else {
			// musl has no dlvsym, and always takes the default version.
			s.addr, _ = purego.Dlsym(handle, s.name)
		}
		if s.addr == 0 && !s.optional {
			return s.missing()
		}
	}
	return nil
}

func cString(s string) arg { return ptr(unsafe.StringData(s + "\x00")) }

// Alloc returns n zeroed values outside Go's heap, for work requests, SGEs and
// buffers. It takes whole pages. Give the same slice to Free.
func Alloc[T any](n int) ([]T, error) {
	size := int(unsafe.Sizeof(*new(T)))
	if n <= 0 || size == 0 || n > math.MaxInt/size {
		return nil, fmt.Errorf("cannot allocate %d values of %d bytes: %w", n, size, syscall.EINVAL)
	}
	b, err := syscall.Mmap(-1, 0, n*size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&b[0])), n), nil
}

// Free releases a slice from Alloc. It does nothing with nil.
func Free[T any](s []T) error {
	if s == nil {
		return nil
	}
	b := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), cap(s)*int(unsafe.Sizeof(s[0])))
	return os.NewSyscallError("munmap", syscall.Munmap(b))
}
