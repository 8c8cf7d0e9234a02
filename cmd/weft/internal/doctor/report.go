// Package doctor is weft doctor: it checks this machine, and every kind of
// transfer in both directions between it and a peer.
package doctor

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/weft/weft/cmd/weft/internal/cli"
)

// Status is how a check came out.
type Status string

// The statuses. Only Fail makes the verdict bad.
const (
	OK   Status = "ok"
	Skip Status = "skip" // there is nothing to check
	Warn Status = "warn" // it works, but not as well as it could
	Fail Status = "fail"
)

// A Finding is the outcome of one check. Every warning and failure has a Fix.
type Finding struct {
	Check   string `json:"check"`
	Subject string `json:"subject,omitempty"`
	// The next three place a transfer in the table.
	Provider  string `json:"provider,omitempty"`
	Initiator string `json:"initiator,omitempty"`
	Memory    string `json:"memory,omitempty"`

	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// because fills in f from an error. Those of weft end in "; " and a remedy, which
// is then a better fix than the general one.
func (f Finding) because(status Status, err error, fix string) Finding {
	f.Status, f.Detail, f.Fix = status, cli.Explain(err), fix
	depth := 0 // a remedy in brackets belongs to one of several causes
	for i, r := range f.Detail {
		switch {
		case r == '[' || r == '(':
			depth++
		case r == ']' || r == ')':
			depth--
		case depth == 0 && strings.HasPrefix(f.Detail[i:], "; "):
			f.Detail, f.Fix = f.Detail[:i], f.Detail[i+2:]
			return f
		}
	}
	return f
}

func (f Finding) isTransfer() bool { return f.Initiator != "" }

func (f Finding) String() string {
	name := strings.TrimSpace(f.Check + " " + f.Subject)
	if f.isTransfer() {
		name = fmt.Sprintf("%s over %s, initiator %s, %s memory", f.Check, f.Provider, f.Initiator, f.Memory)
	}
	text := fmt.Sprintf("%-4s  %s: %s", f.Status.mark(), name, f.Detail)
	if f.Fix != "" {
		text += "\n      fix: " + f.Fix
	}
	return text
}

func (s Status) mark() string {
	if s == Fail || s == Warn {
		return strings.ToUpper(string(s))
	}
	return string(s)
}

// Verdict sums findings up.
type Verdict struct {
	Verdict  string `json:"verdict"` // healthy or failed
	Passed   int    `json:"passed"`
	Warnings int    `json:"warnings"`
	Failures int    `json:"failures"`
}

// A Report collects findings.
type Report struct {
	// Text, if set, gets the report for people, as it grows.
	Text     io.Writer
	Findings []Finding
}

// Add records a finding. Transfers that passed are left for the table.
func (r *Report) Add(f Finding) {
	r.Findings = append(r.Findings, f)
	if r.Text != nil && (!f.isTransfer() || f.Status == Fail) {
		_, _ = fmt.Fprintln(r.Text, f) // Finish reports a broken output
	}
}

// Finish prints the table and the verdict, and returns the verdict.
func (r *Report) Finish() (Verdict, error) {
	count := map[Status]int{}
	for _, f := range r.Findings {
		count[f.Status]++
	}
	v := Verdict{Verdict: "healthy", Passed: count[OK], Warnings: count[Warn], Failures: count[Fail]}
	if v.Failures > 0 {
		v.Verdict = "failed"
	}
	if r.Text == nil {
		return v, nil
	}
	_, err := fmt.Fprintf(r.Text, "%s\nVerdict: %s (passed %d, warnings %d, failures %d)\n",
		r.table(), v.Verdict, v.Passed, v.Warnings, v.Failures)
	return v, err
}

// table relies on a row's transfers being recorded together, in the order of checks.
func (r *Report) table() string {
	var cells strings.Builder
	last := ""
	for _, f := range r.Findings {
		if !f.isTransfer() {
			continue
		}
		if row := "\n" + f.Provider + "\t" + f.Initiator + "\t" + f.Memory; row != last {
			cells.WriteString(row)
			last = row
		}
		cells.WriteString("\t" + f.Status.mark())
	}
	if last == "" {
		return ""
	}
	var out strings.Builder
	w := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "\nprovider\tinitiator\tmemory\t%s%s\n", strings.Join(checks, "\t"), &cells)
	_ = w.Flush() // into memory
	return out.String()
}
