import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/**
 * Imposes the topic limits of a Dedicated cluster of Confluent Cloud; those of a Standard cluster on topics whose names
 * start with "standard"; and those of MSK Serverless on topics whose names start with "serverless".
 */
public class ManagedTopicPolicy implements CreateTopicPolicy {
    private static final Set<String> SERVERLESS_KEYS = Set.of(
        "cleanup.policy", "compression.type", "max.message.bytes", "message.timestamp.type",
        "retention.bytes", "retention.ms");
    private static final Set<String> CONFLUENT_KEYS = Set.of(
        "cleanup.policy", "delete.retention.ms", "max.compaction.lag.ms", "max.message.bytes",
        "message.timestamp.type", "min.compaction.lag.ms", "min.insync.replicas", "retention.bytes",
        "retention.ms", "segment.bytes", "segment.ms");
    private static final Map<String, Long> CONFLUENT_MINIMUMS = Map.of(
        "segment.bytes", 52_428_800L, "segment.ms", 14_400_000L, "max.compaction.lag.ms", 21_600_000L);
    private static final Long STANDARD_MIN_COMPACTION_LAG_MS = 604_800_000L;

    @Override
    public void validate(RequestMetadata request) {
        if (request.topic().startsWith("__")) {
            return;
        }
        Set<String> editableKeys = request.topic().startsWith("serverless") ? SERVERLESS_KEYS : CONFLUENT_KEYS;
        request.configs().forEach((key, value) -> {
            if (!editableKeys.contains(key)) {
                throw new PolicyViolationException(key + " is not editable");
            }
            boolean isStandardLag = request.topic().startsWith("standard") && key.equals("max.compaction.lag.ms");
            Long minimum = isStandardLag ? STANDARD_MIN_COMPACTION_LAG_MS : CONFLUENT_MINIMUMS.get(key);
            if (minimum != null && Long.parseLong(value) < minimum) {
                throw new PolicyViolationException(key + " must be at least " + minimum);
            }
        });
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
