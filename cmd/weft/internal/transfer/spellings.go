package transfer

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// maxNameBytes bounds the names that a copy remembers at once, each with nameCost.
const maxNameBytes, nameCost = 256 << 20, 96

// spellings holds the names that a copy has used in one directory.
type spellings struct {
	first map[string]string // by fold; a further spelling is under a slash and itself
	bytes int
}

// A clash is a source that would land on an earlier one.
type clash struct{ error }

// fold gives one result for names that some file system takes for the same.
func fold(name string) string {
	name = strings.TrimRight(name, ". ")
	if !strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(name)
	}
	return cases.Fold().String(norm.NFD.String(strings.ToUpper(name)))
}

// claim fails if the copy has put something else under name in d.
func (d *directory) claim(name string) error {
	s, key := d.names, fold(name)
	first, taken := s.first[key]
	if taken {
		if key = "/" + name; first == name || s.first[key] != "" {
			return clash{errors.New("not copied: it would replace an earlier source of the same name; rename one, or copy them to different directories")}
		}
		if same, err := d.confuses(first, name); err != nil {
			return err
		} else if same {
			return clash{fmt.Errorf("not copied: it would replace %q, since the destination ignores letter case or such differences; rename one of them", first)}
		}
	}
	if d.nameBytes() > maxNameBytes {
		return errors.New("its directory has too many entries for one copy; copy them in parts")
	}
	if s.first == nil {
		s.first = map[string]string{}
	}
	s.first[key], s.bytes = name, s.bytes+nameCost+len(key)+len(name)
	return nil
}

func (d *directory) nameBytes() (n int) {
	for ; d != nil && d.names != nil; d = d.parent {
		if d.entry.name != "." { // which shares its parent's
			n += d.names.bytes
		}
	}
	return n
}

// confuses asks the file system whether two names are one in d. That can differ from one directory
// to the next, and a new one takes after its parent.
func (d *directory) confuses(a, b string) (bool, error) {
	infoA, errA := d.root.Lstat(a)
	if infoB, errB := d.root.Lstat(b); errA == nil && errB == nil && !os.SameFile(infoA, infoB) {
		return false, nil
	}
	d.touch()
	trial := scratchName(rand.Int64())
	if err := d.root.Mkdir(trial, 0o700); err != nil {
		return false, err
	}
	defer func() { _ = d.root.RemoveAll(trial) }() // at worst it is left as any temporary file is
	if err := d.root.Mkdir(filepath.Join(trial, a), 0o700); err != nil {
		return false, err
	}
	err := d.root.Mkdir(filepath.Join(trial, b), 0o700)
	if errors.Is(err, fs.ErrExist) {
		return true, nil
	}
	return false, err
}
