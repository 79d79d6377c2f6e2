import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import java.util.Map;
import java.util.StringJoiner;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;

/** Responds to each line "GETTER KEY PATH" with one line of hex-encoded fields, or "!" if Hadoop throws. */
public class ReadConfiguration {
    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            String[] fields = line.split(" ", 3);
            var configuration = new Configuration(false);
            configuration.addResource(new Path(fields[2]));
            try {
                System.out.println(buildResponse(configuration, fields[0], fields[1]));
            }
            catch (RuntimeException e) {
                System.out.println("!");
            }
        }
    }

    static String buildResponse(Configuration configuration, String getter, String key) {
        switch (getter) {
            case "int":
                return encodeHex(configuration.getInt(key, -1));
            case "float":
                return encodeHex(configuration.getFloat(key, -1));
            case "boolean":
                boolean value = configuration.getBoolean(key, true);
                return value == configuration.getBoolean(key, false) ? encodeHex(value) : "!";
            case "text":
                return encodeHex(configuration.get(key));
            default:
                var fields = new StringJoiner(" ");
                for (Map.Entry<String, String> entry : configuration) {
                    fields.add(encodeHex(entry.getKey())).add(encodeHex(entry.getValue()));
                }
                return fields.toString();
        }
    }

    static String encodeHex(Object value) {
        return "x" + HexFormat.of().formatHex(String.valueOf(value).getBytes(StandardCharsets.UTF_8));
    }
}
