package memory

import (
	"encoding/binary"
	"math"
	"sync"
	"testing"
)

// apply does an operation on one element between two guards, aligned and not, and returns the result.
func apply[T comparable](t *testing.T, d Datatype, op Operation, old, v, with T) (got T) {
	t.Helper()
	bytesOf := func(x T) []byte {
		b, _ := binary.Append(nil, binary.LittleEndian, x)
		return b
	}
	c := Computation{Type: d, Op: op, Len: d.Size()}
	if !c.Valid() || ComputationOf(c.Word()) != c {
		t.Fatalf("%+v is not valid, or changes on the wire", c)
	}
	for _, at := range []int{16, 17} {
		mem, earlier, first := make([]byte, 64), make([]byte, c.Len), got
		copy(mem[at:], bytesOf(old))
		c.Apply(mem[at:at+c.Len], bytesOf(v), bytesOf(with), earlier)
		_, _ = binary.Decode(mem[at:], binary.LittleEndian, &got)
		if string(earlier) != string(bytesOf(old)) || mem[at-1]|mem[at+c.Len] != 0 || at == 17 && got != first {
			t.Errorf("%+v on %v at %d fetched %x and left %x", c, old, at, earlier, mem)
		}
	}
	return got
}

func signed[T int8 | int16 | int32 | int64 | float32 | float64](t *testing.T, d Datatype) {
	// What becomes of 6 with the operands -3 and 0.
	for op, want := range map[Operation][2]T{Min: {-3, 0}, Max: {6, 6}, Sum: {3, 6}, Product: {-18, 0}, LogicalOr: {1, 1}, LogicalAnd: {1, 0},
		BitOr: {-1, 6}, BitAnd: {4, 0}, LogicalXor: {0, 1}, BitXor: {-5, 6}, Load: {6, 6}, Store: {-3, 0}} {
		if bits := op == BitOr || op == BitAnd || op == BitXor; bits && d >= Float32 {
			continue
		} else if got := [2]T{apply[T](t, d, op, 6, -3, 0), apply[T](t, d, op, 6, 0, 0)}; got != want {
			t.Errorf("type %d, operation %d gives %v, want %v", d, op, got, want)
		}
	}
	// And with the operand 9, compared with -1, 6 and 7.
	for op, want := range map[Operation][3]T{Swap: {6, 9, 6}, SwapNE: {9, 6, 9}, SwapLE: {9, 9, 6}, SwapLT: {9, 6, 6},
		SwapGE: {6, 9, 9}, SwapGT: {6, 6, 9}, MaskedSwap: {9, 0, 1}} {
		if op == MaskedSwap && d >= Float32 {
			continue
		} else if got := [3]T{apply[T](t, d, op, 6, 9, -1), apply[T](t, d, op, 6, 9, 6), apply[T](t, d, op, 6, 9, 7)}; got != want {
			t.Errorf("type %d, operation %d gives %v, want %v", d, op, got, want)
		}
	}
}

func TestComputations(t *testing.T) {
	signed[int8](t, Int8)
	signed[int16](t, Int16)
	signed[int32](t, Int32)
	signed[int64](t, Int64)
	signed[float32](t, Float32)
	signed[float64](t, Float64)
	for name, right := range map[string]bool{
		"an unsigned minimum":      apply[uint16](t, Uint16, Min, 6, 0xfffd, 0) == 6 && apply[uint64](t, Uint64, Min, 6, 1<<63, 0) == 6,
		"a sum that wraps":         apply[uint8](t, Uint8, Sum, 200, 100, 0) == 44 && apply[uint32](t, Uint32, Sum, 1<<32-1, 2, 0) == 1,
		"a complex product":        apply[complex64](t, Complex64, Product, 1+2i, 3+4i, 0) == -5+10i,
		"a complex sum":            apply(t, Complex128, Sum, 1+2i, 3+4i, 0) == 4+6i,
		"an imaginary truth":       apply(t, Complex128, LogicalOr, 2i, 0, 0) == 1,
		"an infinite product":      apply(t, Float64, Product, math.Inf(1), 2, 0) == math.Inf(1),
		"zero equal to minus zero": apply(t, Float64, Swap, 0, 9, math.Copysign(0, -1)) == 9,
		"no order with a NaN":      apply(t, Float64, SwapLE, 6, 9, math.NaN()) == 6,
	} {
		if !right {
			t.Errorf("%s is wrong", name)
		}
	}
	for _, c := range []Computation{{Type: Complex128 + 1}, {Op: MaskedSwap + 1}, {Type: Float32, Op: BitOr}, {Type: Complex64, Op: Min},
		{Type: Int32, Len: 6}, {Len: MaxRow + 1}, ComputationOf(1 << 63)} {
		if c.Valid() {
			t.Errorf("%+v is valid", c)
		}
	}
}

func TestComputationsAreAtomic(t *testing.T) {
	for _, d := range []Datatype{Uint16, Uint32, Uint64, Complex128} {
		c := Computation{Type: d, Op: Sum, Len: d.Size()}
		row, one := make([]byte, 16)[:c.Len], make([]byte, c.Len)
		d.number(1).put(one)
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for range 10000 {
					c.Apply(row, one, nil, nil)
				}
			})
		}
		if wg.Wait(); elementOf(row) != d.number(40000) {
			t.Errorf("type %d: 40000 ones made %x", d, row)
		}
	}
}
