package hooks

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	mqerrors "github.com/apache/rocketmq-client-go/v2/errors"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
)

// explain adds the cause and the remedy to the client's errors for a collision
// of ids, which name neither.
func explain(err error) error {
	const remedy = "give each client its own instance name, or use hooks.WithIsolatedClients"
	switch {
	case errors.Is(err, mqerrors.ErrProducerCreated), errors.Is(err, mqerrors.ErrCreated):
		return fmt.Errorf("%w: another client in this process has the same group and client id; %s", err, remedy)
	case err != nil && strings.Contains(err.Error(), "GetOrNewRocketMQClient faild"):
		return fmt.Errorf("%w: another client in this process has the same client id but other name servers; %s", err, remedy)
	default:
		return err
	}
}

// isolate gives the client an instance name that no other has, if asked to. A
// unit name would do as well, but also changes the name-server resolver's URL.
func (h *Hooks) isolate(options clientcompat.Options) *lease {
	if !h.isolated {
		return nil
	}
	instance, prefix := options.Instance(), ""
	if *instance != clientcompat.DefaultInstance && *instance != "" {
		prefix = *instance + "-"
	}
	if !options.Client().Broadcast {
		// The pid alone is the same in every container.
		*instance = fmt.Sprintf("%s%d-%s", prefix, os.Getpid(), rand.Text()[:12])
		return nil
	}
	l := acquire(prefix + "broadcast-" + fingerprint(options))
	*instance = l.name
	return l
}

// fingerprint names a broadcast consumer's cluster and group. Offsets are stored
// under it, so it must never change between releases.
func fingerprint(options clientcompat.Options) string {
	var cluster string
	switch resolver := options.Resolver().(type) {
	case nil:
	case *primitive.HttpResolver: // the URL outlasts the servers that it lists
		_, cluster, _ = strings.Cut(resolver.Description(), "domain:")
		cluster, _, _ = strings.Cut(cluster, " instance:") // which only some versions of the client add
	default:
		cluster = strings.Join(clientcompat.Addresses(resolver.Resolve()), ";")
	}
	c := options.Client()
	sum := sha256.Sum256([]byte(cluster + "\n" + c.Namespace + "\n" + c.Group))
	return fmt.Sprintf("%x", sum[:6])
}

var leased sync.Map // instance name to *lease

// A lease is a broadcast consumer's hold on its name. The next consumer to want
// the name gets it, and the offsets, once this one has ended.
type lease struct{ name string }

func acquire(name string) *lease {
	l := &lease{name}
	for n := 2; ; n++ {
		if _, taken := leased.LoadOrStore(l.name, l); !taken {
			return l
		}
		l.name = fmt.Sprint(name, "-", n)
	}
}

func (l *lease) release() {
	if l != nil {
		leased.CompareAndDelete(l.name, l)
	}
}

// unless keeps the lease unless err is set, and returns err explained.
func (l *lease) unless(err error) error {
	if err != nil {
		l.release()
	}
	return explain(err)
}
