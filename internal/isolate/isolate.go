// Package isolate gives clients ids that do not collide, and explains a collision.
package isolate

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

// Explain adds the cause and the remedy to the client's errors for a collision
// of ids, which name neither.
func Explain(err error) error {
	const remedy = "give each client its own instance name, or use hooks.WithIsolatedClients"
	switch {
	case errors.Is(err, mqerrors.ErrProducerCreated), errors.Is(err, mqerrors.ErrCreated):
		return fmt.Errorf("%w: another client in this process has the same group and client id; %s", err, remedy)
	case clientcompat.IsInstanceTaken(err):
		return fmt.Errorf("%w: another client in this process has the same client id but other name servers; %s", err, remedy)
	default:
		return err
	}
}

// Client gives a client an instance name that no other has. A unit name would do as
// well, but also changes the name-server resolver's URL.
func Client(options clientcompat.Options) *Name {
	instance, prefix := options.Instance(), ""
	if *instance != clientcompat.DefaultInstance && *instance != "" {
		prefix = *instance + "-"
	}
	if !options.Settings().Broadcast {
		// The pid alone is the same in every container.
		*instance = fmt.Sprintf("%s%d-%s", prefix, os.Getpid(), rand.Text()[:12])
		return nil
	}
	name := hold(prefix + "broadcast-" + fingerprint(options))
	*instance = name.name
	return name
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

var held sync.Map // instance name to *Name

// A Name is a broadcast consumer's instance name. The next consumer to want
// the name gets it, and the offsets, once this one has ended.
type Name struct{ name string }

func hold(wanted string) *Name {
	name := &Name{wanted}
	for n := 2; ; n++ {
		if _, taken := held.LoadOrStore(name.name, name); !taken {
			return name
		}
		name.name = fmt.Sprint(wanted, "-", n)
	}
}

// Release ends the consumer's hold. Any other client has a nil name.
func (n *Name) Release() {
	if n != nil {
		held.CompareAndDelete(n.name, n)
	}
}

// ReleaseIfFailed explains the error of making or starting the client.
func (n *Name) ReleaseIfFailed(err error) error {
	if err != nil {
		n.Release()
	}
	return Explain(err)
}
