import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.InputStreamReader;
import java.util.Base64;
import java.util.Properties;

/** Reads one Base64-encoded file per input line, and prints the keys and values that Java loads from it. */
public class ReadProperties {
    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            Properties properties = new Properties();
            StringBuilder response = new StringBuilder();
            try {
                properties.load(new ByteArrayInputStream(Base64.getDecoder().decode(line)));
                for (String key : properties.stringPropertyNames()) {
                    response.append(encodeHex(key)).append('=').append(encodeHex(properties.getProperty(key))).append(' ');
                }
            } catch (IllegalArgumentException malformed) {
                response.append("malformed");
            }
            System.out.println(response);
        }
    }

    private static String encodeHex(String text) {
        StringBuilder digits = new StringBuilder();
        text.chars().forEach(unit -> digits.append(String.format("%04x", unit)));
        return digits.toString();
    }
}
