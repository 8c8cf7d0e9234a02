//go:build !linux

package promises

import (
	"errors"

	"github.com/weft/weft"
)

func layVeth() error                                   { return errors.ErrUnsupported }
func takeSides(*weft.Config, int32)                    {}
func (*env) checkVeth(weft.ConnInfo, *weft.ConnConfig) {}
