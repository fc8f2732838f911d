import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.zip.CRC32;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.msgpack.core.MessagePack;
import org.msgpack.value.Value;
import org.msgpack.value.ValueFactory;

/** Follows a stream's all-time coreset, and prints a line for each snapshot. */
public class Subscriber {
    record Coreset(long count, double[][] points, double[] weights) {}

    public static void main(String[] arguments) throws IOException {
        String brokers = arguments[0], topic = arguments[1] + ".snapshots";
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", brokers,
                "isolation.level", "read_committed",
                "auto.offset.reset", "earliest",
                "allow.auto.create.topics", false);
        var deserializer = new ByteArrayDeserializer();
        var parts = new HashMap<List<Integer>, byte[]>();
        var coresets = new HashMap<Integer, Coreset>();
        long newestEpoch = 0;

        try (var consumer = new KafkaConsumer<>(settings, deserializer, deserializer)) {
            while (true) {
                var partitions = consumer.partitionsFor(topic); // partitions can be added at any time
                if (partitions.isEmpty()) {
                    throw new IllegalStateException(topic + " does not exist: start an ingest worker first");
                }
                consumer.assign(partitions.stream().map(p -> new TopicPartition(topic, p.partition())).toList());
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var key = unpackValue(record.key()).asArrayValue(); // partition, group, pane, part
                    int partition = (int) toLong(key.get(0));
                    if (!key.get(1).isNilValue() || !key.get(2).isNilValue()) {
                        continue;
                    }
                    if (!key.get(3).isNilValue()) {
                        parts.put(List.of(partition, (int) toLong(key.get(3))), record.value());
                    } else if (record.value() != null) {
                        Value manifest = unpackValue(record.value());
                        if (toLong(getField(manifest, "version")) != 1) {
                            throw new IllegalStateException("the snapshots have a newer format");
                        }
                        long epoch = toLong(getField(manifest, "epoch"));
                        if (epoch > newestEpoch) { // the stream was reset
                            newestEpoch = epoch;
                            coresets.clear();
                        }
                        byte[] payload = joinParts(parts, partition, getField(manifest, "all_time"));
                        if (epoch == newestEpoch && payload.length > 0) {
                            coresets.put(partition, decodeCoreset(unpackValue(payload)));
                            printSummary(coresets.values());
                        }
                    }
                }
            }
        }
    }

    /** Returns an empty array if compaction has removed a part; a newer manifest then follows. */
    static byte[] joinParts(Map<List<Integer>, byte[]> parts, int partition, Value checksums) {
        var payload = new ByteArrayOutputStream();
        int partIndex = 0;
        for (Value checksum : checksums.asArrayValue()) {
            byte[] part = parts.get(List.of(partition, partIndex++));
            if (part == null || computeCrc(part) != toLong(checksum)) {
                return new byte[0];
            }
            payload.writeBytes(part);
        }
        return payload.toByteArray();
    }

    static Coreset decodeCoreset(Value coreset) {
        Value matrix = getField(coreset, "points");
        var shape = getField(matrix, "shape").asArrayValue();
        boolean isFloat32 = getField(matrix, "dtype").asStringValue().asString().equals("<f4");
        var data = toByteBuffer(getField(matrix, "data"));
        var points = new double[(int) toLong(shape.get(0))][(int) toLong(shape.get(1))];
        for (double[] point : points) {
            for (int column = 0; column < point.length; column++) {
                point[column] = isFloat32 ? data.getFloat() : data.getDouble();
            }
        }
        var weights = new double[points.length];
        toByteBuffer(getField(coreset, "weights")).asDoubleBuffer().get(weights);
        return new Coreset(toLong(getField(coreset, "count")), points, weights);
    }

    /** Prints a summary of the topic's coreset, which is the union of its partitions' coresets. */
    static void printSummary(Collection<Coreset> coresets) {
        long count = 0, rows = 0;
        double weight = 0, sum = 0;
        for (Coreset coreset : coresets) {
            count += coreset.count();
            rows += coreset.points().length;
            for (int row = 0; row < coreset.points().length; row++) {
                weight += coreset.weights()[row];
                sum += coreset.weights()[row] * coreset.points()[row][0];
            }
        }
        System.out.println(count + " points in " + rows + " rows, first column's mean " + sum / weight);
    }

    static long computeCrc(byte[] data) {
        var crc = new CRC32();
        crc.update(data);
        return crc.getValue();
    }

    static Value unpackValue(byte[] data) throws IOException {
        return MessagePack.newDefaultUnpacker(data).unpackValue();
    }

    static Value getField(Value map, String name) {
        return map.asMapValue().map().get(ValueFactory.newString(name));
    }

    static long toLong(Value number) {
        return number.asIntegerValue().asLong();
    }

    static ByteBuffer toByteBuffer(Value data) {
        return data.asBinaryValue().asByteBuffer().order(ByteOrder.LITTLE_ENDIAN);
    }
}
