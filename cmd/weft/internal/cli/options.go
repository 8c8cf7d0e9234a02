// Package cli holds what every weft subcommand shares: the common flags, exit
// statuses, and the syntax of sizes and addresses.
package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/weft/weft"
)

// providerNames lets a misspelt --provider be told from one that is missing on
// this machine: the first is wrong usage, the second a failure.
var providerNames = []string{"shm", "verbs", "netdirect", "iwarp"}

// Options are the flags that every subcommand takes, and where its output goes.
type Options struct {
	Providers []string // --provider, best first; nil: all that work here
	JSON      bool     // --json
	Verbose   bool     // --verbose

	TrafficClass      int                  // --traffic-class
	RetransmitTimeout time.Duration        // --retransmit-timeout
	NetDirect         weft.NetDirectConfig // --netdirect-dll, --netdirect-host-order-tokens

	Stdout io.Writer // results
	Stderr io.Writer // progress and logs

	security
	rows sync.Mutex
}

// AddFlags gives root and all its subcommands the shared flags.
func (o *Options) AddFlags(root *cobra.Command) {
	f := root.PersistentFlags()
	f.StringSliceVar(&o.Providers, "provider", nil,
		"use only these `providers`, best first, with commas (default: all that work here)")
	f.BoolVar(&o.JSON, "json", false, "print results as one JSON object a line")
	f.BoolVarP(&o.Verbose, "verbose", "v", false, "log details to stderr")
	f.IntVar(&o.TrafficClass, "traffic-class", 0,
		"give a verbs adapter's packets this IP traffic `class`, 4 x DSCP + ECN, such as 106 (default: the system's)")
	f.DurationVar(&o.RetransmitTimeout, "retransmit-timeout", 0,
		"have an InfiniBand or RoCE adapter send a packet again after this `time`, such as 67ms (default: the system's)")
	f.StringVar(&o.NetDirect.DLL, "netdirect-dll", os.Getenv("WEFT_NETDIRECT_DLL"),
		"on Windows, use the NetworkDirect provider at this `path` (default: $WEFT_NETDIRECT_DLL, or those installed)")
	f.BoolVar(&o.NetDirect.HostOrderTokens, "netdirect-host-order-tokens", false,
		"on Windows, take the driver's remote tokens to be in host byte order")
	o.addFlags(root)
	_ = root.RegisterFlagCompletionFunc("provider", Choices(providerNames...)) // the flag exists
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error { return o.check(cmd) }
}

// Choices completes a flag or an argument that is one of a few words.
func Choices(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

// PeerFlags returns the flags for a second weft process that is to be this one's
// peer. They leave out the secret, which never goes in an argument list.
func (o *Options) PeerFlags() []string {
	flags := []string{"--provider=" + strings.Join(o.Providers, ","), fmt.Sprint("--verbose=", o.Verbose),
		"--netdirect-dll=" + o.NetDirect.DLL, fmt.Sprint("--netdirect-host-order-tokens=", o.NetDirect.HostOrderTokens),
		fmt.Sprint("--traffic-class=", o.TrafficClass), fmt.Sprint("--retransmit-timeout=", o.RetransmitTimeout), fmt.Sprint("--tls=", o.tls != nil)}
	for name, file := range map[string]string{"cert": o.cert, "key": o.key, "ca": o.ca} {
		if file != "" {
			flags = append(flags, "--tls-"+name+"="+file)
		}
	}
	return flags
}

func (o *Options) check(cmd *cobra.Command) error {
	if len(o.Providers) == 0 {
		o.Providers = nil
	}
	for i, name := range o.Providers {
		o.Providers[i] = strings.ToLower(strings.TrimSpace(name))
		if !slices.Contains(providerNames, o.Providers[i]) {
			return Usagef("unknown provider %q: choose from %s", name, strings.Join(providerNames, ", "))
		}
	}
	if o.TrafficClass < 0 || o.TrafficClass > 255 {
		return Usagef("--traffic-class is %d: choose from 0 to 255", o.TrafficClass)
	}
	if d := o.RetransmitTimeout; d != 0 && (d < 8*time.Microsecond || d > time.Minute) {
		return Usagef("--retransmit-timeout is %v: choose from 8us to 1m", d)
	}
	return o.load(cmd)
}

// Logger returns a logger that writes to Stderr.
func (o *Options) Logger() *slog.Logger {
	level := slog.LevelInfo
	if o.Verbose {
		level = slog.LevelDebug
	}
	inFlags := func(_ []string, a slog.Attr) slog.Attr {
		if err, ok := a.Value.Any().(error); ok {
			a.Value = slog.StringValue(Explain(err))
		} else if a.Key == slog.MessageKey {
			a.Value = slog.StringValue(explain(a.Value.String()))
		}
		return a
	}
	return slog.New(slog.NewTextHandler(o.Stderr, &slog.HandlerOptions{Level: level, ReplaceAttr: inFlags}))
}

// Config returns the configuration that the flags ask for, for a subcommand
// that has more to set before it opens a domain.
func (o *Options) Config() weft.Config {
	return weft.Config{Providers: o.Providers, NetDirect: o.NetDirect, Secret: o.secret, TLS: o.tls, Logger: o.Logger(),
		TrafficClass: o.TrafficClass, RetransmitTimeout: o.RetransmitTimeout}
}

// Open opens a domain as the flags ask.
func (o *Options) Open() (*weft.Domain, error) {
	return weft.Open(o.Config())
}

// Row prints v to Stdout as one line of JSON. It is safe for concurrent use.
func (o *Options) Row(v any) error {
	o.rows.Lock()
	defer o.rows.Unlock()
	enc := json.NewEncoder(o.Stdout)
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}

// IsTerminal reports whether w is a terminal, where progress may be drawn.
func IsTerminal(w io.Writer) bool {
	if _, ok := w.(*Status); ok {
		return true
	}
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}
