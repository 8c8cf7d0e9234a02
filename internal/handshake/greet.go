package handshake

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft/internal/errs"
	"github.com/weft/weft/internal/provider"
)

// greeting is one side of a handshake on the TCP connection.
type greeting struct {
	host   *Host
	opts   provider.Options
	talk   *talk
	dialer bool
	began  time.Time
	key    []byte // of this handshake, if there is a secret
	Terms
}

// greet exchanges hellos and settles on a provider. After an error it has closed
// the connection.
func (h *Host) greet(ctx context.Context, qp provider.QP, opts provider.Options, dialer bool, mine *hello) (*greeting, error) {
	g := &greeting{host: h, opts: opts, talk: newTalk(qp), dialer: dialer, began: time.Now()}
	g.QP, g.MaxPacket = qp, qp.Limits().MaxPacket
	g.Info = Info{Info: qp.Info(), Provider: h.Meeting.Name, Wire: Weft}
	if err := g.greet(ctx, mine); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

func (g *greeting) greet(ctx context.Context, mine *hello) error {
	if g.dialer {
		if err := g.talk.send(ctx, step{Hello: mine}); err != nil {
			return err
		}
	}
	theirs, err := expect(ctx, g.talk, func(s *step) *hello { return s.Hello })
	took := time.Since(g.began)
	if err == nil && !g.dialer {
		mine.Far = theirs.Far && took >= farTrip
		err = g.talk.send(ctx, step{Hello: mine})
	}
	if err != nil {
		return err
	}
	dialers, listeners := g.talk.got, g.talk.said
	if g.dialer {
		dialers, listeners = listeners, dialers
	}
	if err := g.authenticate(ctx, theirs.Nonce, dialers, listeners); err != nil {
		return err
	}
	if mine.Far && theirs.Far {
		if g.Far, err = g.timeTrips(ctx, took); err != nil {
			return err
		}
	}
	g.Far = g.Far || !provider.OneMachine(g.Info.Local, g.Info.Remote)
	g.Info.Data, g.PeerID, g.PeerRevision = theirs.Data, theirs.Domain, max(theirs.Revision, 0)
	g.Token, g.PeerToken = mine.Token, theirs.Token
	g.PeerTimeout = time.Duration(theirs.TimeoutMS) * time.Millisecond
	g.PeerWindow, g.PeerNotices = theirs.Window, theirs.Notices
	g.meetEndpoint(theirs.Endpoint)
	order := theirs.Providers
	if g.dialer {
		order = mine.Providers
	}
	if err := g.choose(ctx, order, theirs.Providers); err != nil {
		return err
	}
	g.Info.Eager = min(max(g.QP.Limits().Eager, 1), g.PeerWindow/4)
	return nil
}

func (t *Terms) meetEndpoint(id *Identity) {
	if t.Endpoint = id; id != nil {
		t.PeerWindow = id.Window
	}
}

// choose tries the providers that both sides have, in the dialer's order.
func (g *greeting) choose(ctx context.Context, order, theirs []string) error {
	failures, chosen := map[string]error{}, ""
	common := func(name string) int {
		return slices.IndexFunc(g.host.Choices, func(c Choice) bool {
			return c.reaches(name) && c.Err == nil && slices.ContainsFunc(theirs, c.reaches) && failures[c.Name] == nil
		})
	}
	for at, name := range order {
		i := common(name)
		if i < 0 {
			continue
		}
		if name = g.host.Choices[i].Name; name != g.host.Meeting.Name {
			move := g.invite
			if g.dialer {
				move = g.follow
			}
			why, err := move(ctx, g.host.Choices[i].Provider, g.host.recourse(i, order[at+1:], common))
			if err != nil {
				return err
			}
			if failures[name] = why; why != nil {
				continue
			}
		}
		chosen = name
		break
	}
	for _, c := range g.host.Choices {
		if c.Name == chosen {
			g.Info.Provider, g.Info.Adapter = chosen, c.Adapter
			return nil
		}
		why := c.Err
		switch {
		case why != nil:
		case failures[c.Name] != nil:
			why = failures[c.Name]
		case !slices.ContainsFunc(theirs, c.reaches):
			why = errs.New(nil, "unless its list of providers leaves it out, weft info at the peer says why", "the peer does not offer it (it has %s)", printable(strings.Join(theirs, ", ")))
		default:
			why, c.Active = errors.New("the dialer prefers another"), false
		}
		g.Info.PassedOver = append(g.Info.PassedOver, c.passed(why))
	}
	return NoProvider(g.Info.PassedOver, "allow a common one in Config.Providers on both sides; iwarp works everywhere")
}

// NoProvider is the error when every provider has been passed over.
func NoProvider(passed []Passed, remedy string) error {
	format, args := "no provider can be used", []any{}
	for _, p := range passed {
		format += " [%s: %w]"
		args = append(args, p.Name, p.Err)
	}
	return errs.New(nil, remedy, format, args...)
}
