import io.opentelemetry.api.baggage.Baggage;
import io.opentelemetry.context.Scope;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/**
 * Sends one message and one batch with baggage, consumes a message, and prints its baggage.
 * It makes no span: that is left to the agent.
 *
 * <p>Arguments: NAMESRV SEND_TOPIC BATCH_TOPIC CONSUME_TOPIC
 */
public class Client {
  public static void main(String[] args) {
    // The client's threads would keep the JVM alive, so exit either way.
    try {
      send(args[0], args[1], args[2]);
      System.out.println("tenant=" + consume(args[0], args[3]));
      System.exit(0);
    } catch (Exception e) {
      e.printStackTrace();
      System.exit(1);
    }
  }

  private static void send(String nameServer, String topic, String batchTopic) throws Exception {
    var producer = new DefaultMQProducer(topic);
    producer.setNamesrvAddr(nameServer);
    producer.setSendMsgTimeout(30_000);
    producer.start();
    try (Scope ignored = Baggage.builder().put("tenant", "from java").build().makeCurrent()) {
      var body = "hello".getBytes(StandardCharsets.UTF_8);
      producer.send(new Message(topic, body));
      producer.send(List.of(new Message(batchTopic, body), new Message(batchTopic, body)));
    }
    producer.shutdown();
  }

  private static String consume(String nameServer, String topic) throws Exception {
    var tenant = new CompletableFuture<String>();
    var consumer = new DefaultMQPushConsumer(topic);
    consumer.setNamesrvAddr(nameServer);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    // Makes shutdown wait for the listener's thread, on which the agent ends its span.
    consumer.setAwaitTerminationMillisWhenShutdown(30_000);
    consumer.subscribe(topic, "*");
    consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
      tenant.complete(Baggage.current().getEntryValue("tenant"));
      return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    });
    consumer.start();
    try {
      return tenant.get(60, TimeUnit.SECONDS);
    } finally {
      consumer.shutdown();
    }
  }
}
