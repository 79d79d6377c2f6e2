import io.trino.plugin.exchange.filesystem.FileSystemExchangeManagerFactory;
import java.io.FileReader;
import java.io.PrintStream;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;

/** Creates Trino's file system exchange manager from each file, as the server does, and prints whether it could. */
public class CreateExchangeManager {
    public static void main(String[] paths) throws Exception {
        PrintStream output = System.out;
        for (String path : paths) {
            Properties properties = new Properties();
            properties.load(new FileReader(path));
            Map<String, String> settings = new HashMap<>();
            properties.forEach((key, value) -> settings.put((String) key, (String) value));
            settings.remove("exchange-manager.name");
            try {
                new FileSystemExchangeManagerFactory().create(settings);
                output.println("result: starts");
            } catch (RuntimeException error) {
                output.println("result: fails " + error.toString().replaceAll("\\s+", " "));
            }
        }
        System.exit(0);
    }
}
