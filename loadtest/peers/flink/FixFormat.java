import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.StreamReadFeature;
import java.io.IOException;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.src.reader.SimpleStreamFormat;
import org.apache.flink.core.fs.FSDataInputStream;

/** Reads NDJSON with one streaming parser for the whole file: no line, tree or unused field is ever built. */
public class FixFormat extends SimpleStreamFormat<Fix> {
  private static final JsonFactory JSON = JsonFactory.builder().enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER).build();

  @Override
  public Reader<Fix> createReader(Configuration config, FSDataInputStream file) throws IOException {
    JsonParser parser = JSON.createParser(file);
    return new Reader<>() {
      @Override
      public Fix read() throws IOException {
        return parser.nextToken() == null ? null : readFields(parser);
      }

      @Override
      public void close() throws IOException {
        parser.close();
      }
    };
  }

  private static Fix readFields(JsonParser parser) throws IOException {
    Fix fix = new Fix();
    for (String field = parser.nextFieldName(); field != null; field = parser.nextFieldName()) {
      parser.nextToken();
      switch (field) {
        case "vehicle" -> fix.vehicle = parser.getText();
        case "seq" -> fix.seq = parser.getIntValue();
        case "time" -> fix.time = parser.getLongValue();
        case "lat" -> fix.lat = parser.getDoubleValue();
        case "lon" -> fix.lon = parser.getDoubleValue();
        case "speed" -> fix.speed = parser.getIntValue();
        default -> parser.skipChildren();
      }
    }
    return fix;
  }

  @Override
  public TypeInformation<Fix> getProducedType() {
    return Types.POJO(Fix.class);
  }
}
