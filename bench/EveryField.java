import java.nio.file.Path;
import jdk.jfr.ValueDescriptor;
import jdk.jfr.consumer.RecordedEvent;
import jdk.jfr.consumer.RecordingFile;

/** What the example fields does, with the JDK's reader. */
public class EveryField {
    public static void main(String[] args) throws Exception {
        long events = 0, sum = 0;
        try (RecordingFile file = new RecordingFile(Path.of(args[0]))) {
            for (; file.hasMoreEvents(); events++) {
                RecordedEvent event = file.readEvent();
                for (ValueDescriptor field : event.getFields()) {
                    Object value = event.getValue(field.getName());
                    if (value instanceof Number number) sum += number.longValue();
                    else if (value instanceof String text) sum += text.length();
                    else if (value != null) sum++;
                }
            }
        }
        System.out.println(events + " events, checksum " + sum);
    }
}
