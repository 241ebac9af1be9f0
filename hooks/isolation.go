package hooks

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"

	"github.com/rocketmqotel/rocketmq-otel/internal/clientcompat"
)

// explainCollision adds the cause and the remedy to the client's errors for a collision
// of ids, which name neither.
func explainCollision(err error) error {
	const remedy = "give each client its own instance name, or use hooks.WithIsolatedClients"
	switch cause, _ := clientcompat.Classify(err); cause {
	case clientcompat.GroupTaken:
		return fmt.Errorf("%w: another client in this process has the same group and client id; %s", err, remedy)
	case clientcompat.InstanceTaken:
		return fmt.Errorf("%w: another client in this process has the same client id but other name servers; %s", err, remedy)
	default:
		return err
	}
}

// isolate gives the client an instance name that no other has, if asked to. A
// unit name would do as well, but also changes the name-server resolver's URL.
func (h *Hooks) isolate(options clientcompat.Options) *heldName {
	if !h.isolated {
		return nil
	}
	instance, prefix := options.Instance(), ""
	if *instance != clientcompat.DefaultInstance && *instance != "" {
		prefix = *instance + "-"
	}
	if !options.Settings().Broadcast {
		// The pid alone is the same in every container.
		*instance = fmt.Sprintf("%s%d-%s", prefix, os.Getpid(), rand.Text()[:12])
		return nil
	}
	held := holdName(prefix + "broadcast-" + fingerprint(options))
	*instance = held.name
	return held
}

// fingerprint names a broadcast consumer's cluster and group. Offsets are stored
// under it, so it must never change between releases.
func fingerprint(options clientcompat.Options) string {
	var cluster string
	switch resolver := options.Resolver().(type) {
	case nil:
	case *primitive.HttpResolver: // the URL outlasts the servers that it lists
		cluster = clientcompat.ResolverURL(resolver)
	default:
		cluster = strings.Join(clientcompat.Addresses(resolver.Resolve()), ";")
	}
	c := options.Settings()
	sum := sha256.Sum256([]byte(cluster + "\n" + c.Namespace + "\n" + c.Group))
	return fmt.Sprintf("%x", sum[:6])
}

var heldNames sync.Map // instance name to *heldName

// A heldName is a broadcast consumer's instance name. The next consumer to want
// the name gets it, and the offsets, once this one has ended.
type heldName struct{ name string }

func holdName(name string) *heldName {
	held := &heldName{name}
	for n := 2; ; n++ {
		if _, taken := heldNames.LoadOrStore(held.name, held); !taken {
			return held
		}
		held.name = fmt.Sprint(name, "-", n)
	}
}

func (h *heldName) release() {
	if h != nil {
		heldNames.CompareAndDelete(h.name, h)
	}
}

// newConsumer calls construct with opts and a last one, which sets the client's
// instance name and calls then.
func newConsumer[C interface{ Start() error }](
	h *Hooks, construct func(...consumer.Option) (C, error), opts []consumer.Option, then func(clientcompat.Options),
) (inner C, name *heldName, err error) {
	inner, err = construct(append(slices.Clip(opts), clientcompat.ConsumerOption(func(o clientcompat.Options) {
		name = h.isolate(o)
		then(o)
	}))...)
	if err != nil {
		name.release()
	}
	return inner, name, explainCollision(err)
}

func startConsumer(start func() error, name *heldName) error {
	err := start()
	if err != nil {
		name.release()
	}
	return explainCollision(err)
}
