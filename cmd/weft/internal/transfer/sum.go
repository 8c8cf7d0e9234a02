package transfer

import (
	"hash/crc32"
	"io/fs"
	"iter"
	"os"
	"time"
)

// sampleSize is how much of a file tells it from another of the same size and time: half from each end.
const sampleSize = 128 << 10

// A summer takes the checksums of files.
type summer struct {
	busy func() error // called now and then during a long one
	buf  []byte
	told time.Time
}

// file returns the sum of all of f, or of its sample.
func (s *summer) file(f *os.File, info fs.FileInfo, whole bool) (uint32, error) {
	if whole || info.Size() <= sampleSize {
		return s.prefix(f, info, info.Size())
	}
	sum, err := s.read(f, 0, sampleSize/2, 0)
	if err != nil {
		return 0, err
	}
	return s.read(f, info.Size()-sampleSize/2, info.Size(), sum)
}

// prefix returns the sum of the first n bytes of f.
func (s *summer) prefix(f *os.File, info fs.FileInfo, n int64) (sum uint32, err error) {
	var off int64
	for start, end := range extents(f, info, 0, n) {
		if sum, err = s.read(f, start, end, sumZeros(sum, start-off)); err != nil {
			return 0, err
		}
		off = end
	}
	return sum, nil
}

func (s *summer) read(f *os.File, off, end int64, sum uint32) (uint32, error) {
	if s.buf == nil {
		s.buf, s.told = make([]byte, 2*sampleSize), time.Now()
	}
	for off < end {
		n, err := f.ReadAt(s.buf[:min(end-off, int64(len(s.buf)))], off)
		if err == nil && time.Since(s.told) > time.Second/4 { // which also notices that the copy has been given up
			s.told, err = time.Now(), s.busy()
		}
		if err != nil {
			return 0, err
		}
		sum, off = crc32.Update(sum, castagnoli, s.buf[:n]), off+int64(n)
	}
	return sum, nil
}

// extents yields the stretches of f between off and limit that are not holes. The last ends at limit, and may be empty.
func extents(f *os.File, info fs.FileInfo, off, limit int64) iter.Seq2[int64, int64] {
	return func(yield func(start, end int64) bool) {
		for sparse := factsOf(info).sparse; off < limit; {
			start, end := off, limit
			if sparse {
				start, end = nextData(f, off, limit)
			}
			if off = end; !yield(start, end) {
				return
			}
		}
	}
}

// sumZeros extends sum by n zero bytes without reading them: that multiplies it by x to the 8n, modulo the polynomial.
func sumZeros(sum uint32, n int64) uint32 {
	times := func(a, b uint32) (product uint32) { // x to the 0 is the top bit
		for ; a != 0; a <<= 1 {
			product ^= b * (a >> 31)
			b = b>>1 ^ crc32.Castagnoli*(b&1)
		}
		return product
	}
	sum = ^sum
	for power := uint32(1) << (31 - 8); n > 0; n, power = n>>1, times(power, power) {
		if n&1 != 0 {
			sum = times(sum, power)
		}
	}
	return ^sum
}
