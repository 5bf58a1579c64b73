package onceflow.adoption;

import java.util.Map;
import org.apache.kafka.clients.CommonClientConfigs;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.env.MapPropertySource;
import org.springframework.kafka.annotation.BackOff;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.annotation.RetryableTopic;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.scheduling.TaskScheduler;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;
import org.springframework.util.backoff.FixedBackOff;

/** Spring Kafka's two ways to a dead-letter topic, which write different headers. */
@Configuration(proxyBeanMethods = false)
@EnableKafka
class SpringConsumers {
  static ConfigurableApplicationContext start(String brokers, String recovered, String retried) {
    var context = new AnnotationConfigApplicationContext();
    Map<String, Object> settings =
        Map.of("brokers", brokers, "recovered", recovered, "retried", retried);
    context.getEnvironment().getPropertySources().addFirst(new MapPropertySource("test", settings));
    context.register(SpringConsumers.class);
    context.refresh();
    return context;
  }

  @KafkaListener(topics = "${recovered}", groupId = "${recovered}")
  void withRecoverer(String cents) {
    Payments.charge(Integer.parseInt(cents));
  }

  @RetryableTopic(attempts = "2", backOff = @BackOff(delay = 100), autoCreateTopics = "false")
  @KafkaListener(topics = "${retried}", groupId = "${retried}")
  void withRetryTopic(String cents) {
    Payments.charge(Integer.parseInt(cents));
  }

  @Bean
  KafkaTemplate<String, String> kafkaTemplate(@Value("${brokers}") String brokers) {
    Map<String, Object> settings = Map.of(CommonClientConfigs.BOOTSTRAP_SERVERS_CONFIG, brokers);
    var text = new StringSerializer();
    return new KafkaTemplate<>(new DefaultKafkaProducerFactory<>(settings, text, text));
  }

  @Bean
  ConcurrentKafkaListenerContainerFactory<String, String> kafkaListenerContainerFactory(
      @Value("${brokers}") String brokers, KafkaTemplate<String, String> template) {
    Map<String, Object> settings =
        Map.of(
            CommonClientConfigs.BOOTSTRAP_SERVERS_CONFIG, brokers,
            ConsumerConfig.AUTO_OFFSET_RESET_CONFIG, "earliest",
            ConsumerConfig.FETCH_MAX_WAIT_MS_CONFIG, 20);
    var text = new StringDeserializer();
    var factory = new ConcurrentKafkaListenerContainerFactory<String, String>();
    factory.setConsumerFactory(new DefaultKafkaConsumerFactory<>(settings, text, text));
    factory.getContainerProperties().setPollTimeout(100);
    var recoverer = new DeadLetterPublishingRecoverer(template);
    factory.setCommonErrorHandler(new DefaultErrorHandler(recoverer, new FixedBackOff(0, 0)));
    return factory;
  }

  /** Wakes the retry topic's partitions. */
  @Bean
  TaskScheduler scheduler() {
    return new ThreadPoolTaskScheduler();
  }
}
