package linelog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/weft/weft/pmem"
)

// Map maps a file that can be a replica, creating or growing it to size. A file
// with other contents is refused before anything has changed it.
func Map(ctx context.Context, path string, size int64) (*pmem.File, error) {
	empty, err := inspect(ctx, path, size)
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case missing && size == 0:
		return nil, fmt.Errorf("%s does not exist: give --size to create it", path)
	case err != nil && !missing:
		return nil, err
	}
	f, err := pmem.Map(path, size)
	if err != nil || f.Kind() != pmem.Volatile {
		return f, err
	}
	// With no bytes to map, its kind could not be known before.
	switch err = errors.Join(inMemory(path), f.Close()); {
	case missing:
		err = errors.Join(err, os.Remove(path))
	case empty:
		err = errors.Join(err, os.Truncate(path, 0))
	}
	return nil, err
}

func inMemory(path string) error {
	return fmt.Errorf("%s is in memory or on a volatile overlay, where nothing is durable: put it on a disk or on persistent memory", path)
}

func inspect(ctx context.Context, path string, size int64) (empty bool, err error) {
	f, err := pmem.MapReadOnly(path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	if f.Kind() == pmem.Volatile {
		return false, inMemory(path)
	}
	n := int64(len(f.Bytes()))
	if zeroed := n < pmem.MinLogSize && bytes.Equal(f.Bytes(), make([]byte, n)); !zeroed {
		if _, err := f.LogInfo(ctx); err != nil {
			return false, err
		}
	}
	if max(n, size) < pmem.MinLogSize {
		return false, fmt.Errorf("%s has %d bytes, and a log needs at least %d: give --size", path, n, pmem.MinLogSize)
	}
	return n == 0, nil
}
