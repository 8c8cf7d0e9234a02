package pmem

import (
	"errors"
	"testing"

	"golang.org/x/sys/windows"
)

func TestFlushOutlastsALockViolation(t *testing.T) {
	for _, last := range []error{nil, windows.ERROR_DISK_FULL} {
		calls := 0
		err := despiteLocks(func() error {
			if calls++; calls <= 5 {
				return windows.ERROR_LOCK_VIOLATION
			}
			return last
		})
		if !errors.Is(err, last) || calls != 6 {
			t.Errorf("got %v after %d calls, want %v after 6", err, calls, last)
		}
	}
}
