//go:build real

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/rocketmqotel/rocketmq-otel/internal/testkit/collector"
	"github.com/rocketmqotel/rocketmq-otel/otelmq"
)

func TestJavaAgent(t *testing.T) {
	cluster := realCluster(t)
	java := buildJavaClient(t)

	// The agent has an old and a new set of messaging conventions.
	for name, optIn := range map[string]string{"default conventions": "", "new conventions": "messaging"} {
		t.Run(name, func(t *testing.T) {
			otlp := startCollector(t)
			tel := startTelemetry(t, otlp, otelmq.WithServiceName("go"))
			toGo, batchToGo, toJava := cluster.Topic(t), cluster.Topic(t), cluster.Topic(t)
			single := consume(t, cluster, toGo, consumer.ConsumeSuccess, tel.ConsumerOption())
			batch := consume(t, cluster, batchToGo, consumer.ConsumeSuccess, tel.ConsumerOption())
			p := startProducer(t, cluster, tel.ProducerOption())
			send(withBaggage(t, "tenant=from%20go"), t, p, newMessage(toJava))
			printed := java.run(t, "java", "-javaagent:opentelemetry-javaagent.jar", "-cp", "."+string(os.PathListSeparator)+"lib/*",
				"-XX:TieredStopAtLevel=1", "-Duser.home="+java.dir,
				"-Dotel.service.name=java", "-Dotel.exporter.otlp.endpoint="+otlp.HTTPURL(),
				"-Dotel.metrics.exporter=none", "-Dotel.logs.exporter=none", "-Dotel.semconv-stability.opt-in="+optIn,
				"Client", cluster.NameServers[0], toGo, batchToGo, toJava)

			t.Run("Java to Go", func(t *testing.T) {
				assert.Equal(t, "tenant=from%20java", receive(t, single).baggage)
				send, process := requireSendAndProcess(t, otlp, toGo)
				assert.Equal(t, "java", send.Service)
				assert.Equal(t, "go", process.Service)
			})

			t.Run("a batch from Java", func(t *testing.T) {
				baggage := []string{receive(t, batch).baggage, receive(t, batch).baggage}
				processes := awaitSpans(t, otlp, batchToGo, tracepb.Span_SPAN_KIND_CONSUMER, 2)
				if optIn == "" { // the agent puts no context on the messages
					assert.Equal(t, []string{"", ""}, baggage)
					publish := awaitSpans(t, otlp, batchToGo, tracepb.Span_SPAN_KIND_PRODUCER, 1)[0]
					for _, process := range processes {
						assert.Empty(t, process.GetParentSpanId())
						assert.Contains(t, strings.Split(publish.Attr("messaging.message.id"), ","), process.Attr("messaging.message.id"))
					}
					return
				}
				assert.Equal(t, []string{"tenant=from%20java", "tenant=from%20java"}, baggage)
				creates := map[string]collector.Span{}
				for _, create := range awaitSpans(t, otlp, batchToGo, tracepb.Span_SPAN_KIND_PRODUCER, 2) {
					creates[create.Attr("messaging.message.id")] = create
				}
				for _, process := range processes {
					requireContinues(t, creates[process.Attr("messaging.message.id")], process)
				}
			})

			t.Run("Go to Java", func(t *testing.T) {
				assert.Contains(t, printed, "tenant=from go")
				send, process := requireSendAndProcess(t, otlp, toJava)
				assert.Equal(t, "go", send.Service)
				assert.Equal(t, "java", process.Service)
				assert.Equal(t, optIn != "", process.GetName() == "process "+toJava, "the name %q", process.GetName())
			})
		})
	}
}

// buildJavaClient returns a folder that holds Client.class, the agent and lib/.
func buildJavaClient(t *testing.T) shell {
	t.Helper()
	java := shell{dir: t.TempDir()}
	require.NoError(t, os.CopyFS(java.dir, os.DirFS("testdata/java")))
	java.run(t, "mvn", "--quiet", "--batch-mode", "dependency:copy-dependencies", "-DoutputDirectory=lib", "-Dmdep.stripVersion")
	const agent = "opentelemetry-javaagent.jar"
	require.NoError(t, os.Rename(filepath.Join(java.dir, "lib", agent), filepath.Join(java.dir, agent)))
	java.run(t, "javac", "-cp", "lib/*", "Client.java")
	return java
}
