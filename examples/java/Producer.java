import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.msgpack.core.MessagePack;

/** Reads one comma-separated point per line from standard input, and sends them as packed messages. */
public class Producer {
    // Half of the broker's default message.max.bytes.
    static final int MESSAGE_BYTES = 500_000;

    public static void main(String[] arguments) throws Exception {
        String brokers = arguments[0], topic = arguments[1];
        // Without idempotence (the default), a retried message could be stored and counted twice.
        Map<String, Object> settings = Map.of("bootstrap.servers", brokers, "enable.idempotence", true);
        var serializer = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(settings, serializer, serializer)) {
            var lines = new BufferedReader(new InputStreamReader(System.in)).lines().iterator();
            var batch = new ArrayList<double[]>();
            while (lines.hasNext()) {
                batch.add(Arrays.stream(lines.next().split(",")).mapToDouble(Double::parseDouble).toArray());
                if (batch.size() * batch.get(0).length * Double.BYTES >= MESSAGE_BYTES || !lines.hasNext()) {
                    producer.send(new ProducerRecord<>(topic, packPoints(batch))).get();
                    batch.clear();
                }
            }
        }
    }

    static byte[] packPoints(List<double[]> points) throws IOException {
        int dimensions = points.get(0).length;
        var data = ByteBuffer.allocate(points.size() * dimensions * Double.BYTES);
        var numbers = data.order(ByteOrder.LITTLE_ENDIAN).asDoubleBuffer();
        for (double[] point : points) {
            if (point.length != dimensions) {
                throw new IllegalArgumentException("expected " + dimensions + " numbers: " + Arrays.toString(point));
            }
            numbers.put(point);
        }
        var packer = MessagePack.newDefaultBufferPacker();
        packer.packMapHeader(3);
        packer.packString("dtype").packString("<f8");
        packer.packString("shape").packArrayHeader(2).packInt(points.size()).packInt(dimensions);
        packer.packString("data").packBinaryHeader(data.capacity()).writePayload(data.array());
        return packer.toByteArray();
    }
}
