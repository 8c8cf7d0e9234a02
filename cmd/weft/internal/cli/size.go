package cli

import (
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Size is a number of bytes. A *Size is a flag value: pass it to Flags().Var.
type Size int64

var sizeSyntax = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?) ?(?:([kmgt])(i|ib|b)?|b)?$`)

var pictureSyntax = regexp.MustCompile(`^([0-9]+) ?[x×*] ?([0-9]+)(?: ?[x×*] ?([0-9]+(?:\.[0-9]+)?))?$`)

// ParseSize reads 65536, 64k or 64KiB (1024s), 3MB (1000s) and 1920x1080x3, in any
// letter case. A fraction must come to a whole number of bytes.
//
// humanize.ParseBytes will not do: it takes a bare k for 1000.
func ParseSize(s string) (Size, error) {
	text, n := strings.ToLower(strings.TrimSpace(s)), big.NewRat(1, 1)
	var factors []string
	if m := pictureSyntax.FindStringSubmatch(text); m != nil {
		if factors = m[1:]; m[3] == "" {
			return 0, fmt.Errorf("%q lacks the bytes a pixel: write %sx3 for rgb24, or %[2]sx1.5 for nv12", s, text)
		}
	} else if m = sizeSyntax.FindStringSubmatch(text); m == nil {
		return 0, fmt.Errorf("%q is not a size: write it like 65536, 64k, 64KiB, 3MB or 1920x1080x3", s)
	} else if factors = []string{m[1]}; m[2] != "" {
		step := "1024"
		if m[3] == "b" {
			step = "1000"
		}
		factors = append(factors, slices.Repeat([]string{step}, strings.Index("kmgt", m[2])+1)...)
	}
	for _, factor := range factors {
		r, _ := new(big.Rat).SetString(factor) // the patterns admit only decimals
		n.Mul(n, r)
	}
	switch {
	case !n.IsInt():
		return 0, fmt.Errorf("%q is not a whole number of bytes", s)
	case !n.Num().IsInt64():
		return 0, fmt.Errorf("%q is too large a size", s)
	}
	return Size(n.Num().Int64()), nil
}

// Set parses text as ParseSize does.
func (s *Size) Set(text string) error {
	n, err := ParseSize(text)
	if err == nil {
		*s = n
	}
	return err
}

// String gives the exact size, in a form that ParseSize reads back.
func (s Size) String() string {
	n, unit := int64(s), ""
	for _, larger := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, larger
	}
	return strconv.FormatInt(n, 10) + unit
}

// Type names the value in a flag's help.
func (Size) Type() string { return "size" }
