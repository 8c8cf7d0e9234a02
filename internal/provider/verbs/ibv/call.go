package ibv

import (
	"math"
	"os"
	"syscall"
	"unsafe"

	"github.com/weft/weft/internal/race"
)

// An arg is a pointer or a number; the trampoline passes the sum of the two.
// Pointers stay pointers until then, so the runtime keeps what they point at
// alive, and corrects them if the stack moves before the call.
type arg struct {
	p unsafe.Pointer
	n uintptr
}

func ptr[T any](p *T) arg { return arg{p: unsafe.Pointer(p)} }

func num[T ~int | ~int32 | ~uint8 | ~uint32 | ~uintptr](n T) arg { return arg{n: uintptr(n)} }

// A frame is one call of any C function with up to six integer or pointer arguments.
type frame struct {
	fn      uintptr
	errnoFn uintptr // __errno_location
	args    [6]arg
	result  uintptr
	errno   int32
}

// errnoLocation is the address of __errno_location.
var errnoLocation uintptr

// invoke calls the C function at fn. The trampoline clears errno before it and
// reads errno after it, while the goroutine cannot change threads.
func invoke(fn uintptr, args ...arg) (result uintptr, errno syscall.Errno) {
	f := frame{fn: fn, errnoFn: errnoLocation}
	for i, a := range args { //nolint:staticcheck // copy would move what the arguments point at to the heap
		f.args[i] = a
	}
	cross(callTrampoline, unsafe.Pointer(&f))
	return f.result, syscall.Errno(f.errno)
}

// cross calls into C. The runtime would have the race detector order all such calls.
func cross(trampoline uintptr, frame unsafe.Pointer) {
	race.Hide()
	cgocall(trampoline, frame)
	race.Show()
}

func (s *symbol) usable() error {
	switch {
	case !loaded.Load():
		return errNotLoaded
	case s.addr == 0:
		return s.missing()
	}
	return nil
}

// do calls a function that returns 0 for success.
func (s *symbol) do(args ...arg) error {
	if err := s.usable(); err != nil {
		return err
	}
	return status(s.name, s.addr, args...)
}

func status(name string, fn uintptr, args ...arg) error {
	result, errno := invoke(fn, args...)
	if int32(result) == 0 {
		return nil
	}
	return failure(name, errnoOf(int32(result), errno))
}

// void calls a function that returns nothing. Each takes an object from the
// library, which is therefore loaded.
func (s *symbol) void(args ...arg) { _, _ = invoke(s.addr, args...) }

// create calls a function that returns a pointer to C memory, or NULL and errno.
func create[T any](s *symbol, args ...arg) (*T, error) {
	if err := s.usable(); err != nil {
		return nil, err
	}
	result, errno := invoke(s.addr, args...)
	if result == 0 {
		return nil, failure(s.name, errnoOf(-1, errno))
	}
	return foreign[T](result), nil
}

// foreign makes a pointer of an address outside Go's memory.
func foreign[T any](addr uintptr) *T { return *(**T)(unsafe.Pointer(&addr)) }

// errnoOf finds the cause of a failure. Most verbs return the errno, some
// drivers return it negated, and the rest return -1 and may set errno.
func errnoOf(result int32, errno syscall.Errno) syscall.Errno {
	switch {
	case result > 0:
		return syscall.Errno(result)
	case result < -1:
		return syscall.Errno(-result)
	case errno != 0:
		return errno
	}
	return syscall.EIO
}

func failure(name string, errno syscall.Errno) error {
	if errno == syscall.EAGAIN {
		return syscall.EAGAIN
	}
	return os.NewSyscallError(name, errno)
}

// cInt passes n as a C int, saturating, so that a huge size is refused and not wrapped.
func cInt[T ~int | ~int64](n T) arg { return num(int32(max(min(n, math.MaxInt32), math.MinInt32))) }
