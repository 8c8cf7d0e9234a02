package memory

import "runtime/debug"

// Faults calls f, and reports whether it was cut short because the system could not
// supply a page of b, as when b maps a file that has been shortened.
func Faults(b []byte, f func()) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			at, ok := cause.(interface{ Addr() uintptr })
			if faulted = ok && SpanOf(b).Contains(Span{at.Addr(), at.Addr() + 1}); !faulted {
				panic(cause)
			}
		}
	}()
	f()
	return false
}

// Guarded reports whether r's bytes are to be touched only through Touch, and never by a system call.
func (r *Region) Guarded() bool { return r.OnFault != nil }

// Touch calls f, which uses r's bytes for a peer. After Faulted r grants only reading,
// so that no notice or flush can vouch for a write that was lost.
func (r *Region) Touch(f func()) Verdict {
	if !r.Guarded() {
		f()
	} else if Faults(r.Buf, f) {
		if !r.faulted.Swap(true) {
			r.OnFault()
		}
		return Faulted
	}
	return OK
}
