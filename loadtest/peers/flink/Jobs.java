import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.source.util.ratelimit.RateLimiterStrategy;
import org.apache.flink.connector.datagen.source.DataGeneratorSource;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.core.fs.Path;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;

/** The four jobs of ../jobs.ts, and the count that gets upgraded. Each gives lines of JSON. */
public class Jobs {
  static DataStream<String> onFile(StreamExecutionEnvironment env, String job, String file, long windowMs, int rounds) {
    FileSource<Fix> source = FileSource.forRecordStreamFormat(new FixFormat(), new Path(file)).build();
    DataStream<Fix> fixes = env.fromSource(source, WatermarkStrategy.noWatermarks(), "fixes");
    return switch (job) {
      case "filter" -> fixes.filter(fix -> fix.speed > 98).map(fix -> line(fix, "speed", fix.speed));
      case "count" -> count(fixes, 50, "");
      case "window" -> CellSpeed.of(fixes, Duration.ofMillis(windowMs));
      case "heavy" -> fixes.<String>flatMap((fix, out) -> digest(fix.seq, rounds, out), Types.STRING);
      default -> throw new IllegalArgumentException("There is no job \"" + job + "\"");
    };
  }

  /** Counts an endless input that takes the vehicles in turn. Its position is saved with the counts. */
  static DataStream<String> steadyCount(StreamExecutionEnvironment env, int version, int keys, int rate) {
    DataGeneratorSource<Fix> source = new DataGeneratorSource<>(
        seq -> {
          Fix fix = new Fix();
          fix.vehicle = "bus-" + seq % keys;
          fix.seq = seq.intValue();
          return fix;
        },
        Integer.MAX_VALUE, RateLimiterStrategy.perSecond(rate), Types.POJO(Fix.class));
    DataStream<Fix> fixes = env.fromSource(source, WatermarkStrategy.noWatermarks(), "fixes").uid("fixes");
    return count(fixes, 1, "\"version\":" + version + ",");
  }

  private static DataStream<String> count(DataStream<Fix> fixes, int emitEvery, String extraFields) {
    return fixes.keyBy(fix -> fix.vehicle).flatMap(new Count(emitEvery, extraFields)).uid("count");
  }

  private static String line(Fix fix, String field, long value) {
    return "{" + fields(fix, field, value) + "}";
  }

  private static String fields(Fix fix, String field, long value) {
    return "\"vehicle\":\"" + fix.vehicle + "\",\"seq\":" + fix.seq + ",\"" + field + "\":" + value;
  }

  private static void digest(int seq, int rounds, Collector<String> out) {
    int bits = seq + 1;
    for (int round = 0; round < rounds; round++) {
      bits ^= bits << 13;
      bits ^= bits >>> 17;
      bits ^= bits << 5;
    }
    long digest = Integer.toUnsignedLong(bits);
    if (digest % 100 == 0) out.collect("{\"seq\":" + seq + ",\"digest\":" + digest + "}");
  }

  static class Count extends RichFlatMapFunction<Fix, String> {
    private final int emitEvery;
    private final String extraFields;
    private transient ValueState<Long> count;

    Count(int emitEvery, String extraFields) {
      this.emitEvery = emitEvery;
      this.extraFields = extraFields;
    }

    @Override
    public void open(OpenContext context) {
      count = getRuntimeContext().getState(new ValueStateDescriptor<>("count", Types.LONG));
    }

    @Override
    public void flatMap(Fix fix, Collector<String> out) throws Exception {
      Long before = count.value();
      long n = before == null ? 1 : before + 1;
      count.update(n);
      if ((fix.seq + 1) % emitEvery == 0) out.collect("{" + extraFields + fields(fix, "n", n) + "}");
    }
  }
}
