import java.time.Duration;
import org.apache.flink.api.common.eventtime.Watermark;
import org.apache.flink.api.common.eventtime.WatermarkGenerator;
import org.apache.flink.api.common.eventtime.WatermarkOutput;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** The window job. Only a numeric cell and the speed cross the shuffle, and a window holds only its totals. */
public class CellSpeed {
  private static final int COLUMNS = 100_000;

  public static class Reading {
    public int cell;
    public int speed;
  }

  public static class Totals {
    public long n;
    public long sum;
  }

  static DataStream<String> of(DataStream<Fix> fixes, Duration size) {
    return fixes
        .assignTimestampsAndWatermarks(
            WatermarkStrategy.<Fix>forGenerator(context -> new Watermarks()).withTimestampAssigner((fix, old) -> fix.time))
        .map(CellSpeed::reading)
        .keyBy(reading -> reading.cell)
        .window(TumblingEventTimeWindows.of(size))
        .aggregate(new Add(), new Describe());
  }

  private static Reading reading(Fix fix) {
    Reading reading = new Reading();
    reading.cell = (int) Math.floor(fix.lat * 100) * COLUMNS + (int) Math.floor(fix.lon * 100);
    reading.speed = fix.speed;
    return reading;
  }

  /** Moves as that of Contraflow's file source does, so that on both engines the output shows how much has been read. */
  static class Watermarks implements WatermarkGenerator<Fix> {
    private static final int RECORDS_A_STEP = 1000;
    private static final long LATENESS_MS = 5000;
    private long newest = Long.MIN_VALUE;
    private long seen;

    @Override
    public void onEvent(Fix fix, long time, WatermarkOutput output) {
      newest = Math.max(newest, time);
      if (++seen % RECORDS_A_STEP == 0) output.emitWatermark(new Watermark(newest - LATENESS_MS - 1));
    }

    @Override
    public void onPeriodicEmit(WatermarkOutput output) {}
  }

  static class Add implements AggregateFunction<Reading, Totals, Totals> {
    @Override
    public Totals createAccumulator() {
      return new Totals();
    }

    @Override
    public Totals add(Reading reading, Totals totals) {
      totals.n++;
      totals.sum += reading.speed;
      return totals;
    }

    @Override
    public Totals merge(Totals totals, Totals other) {
      totals.n += other.n;
      totals.sum += other.sum;
      return totals;
    }

    @Override
    public Totals getResult(Totals totals) {
      return totals;
    }
  }

  static class Describe implements WindowFunction<Totals, String, Integer, TimeWindow> {
    @Override
    public void apply(Integer cell, TimeWindow window, Iterable<Totals> aggregated, Collector<String> out) {
      Totals totals = aggregated.iterator().next();
      out.collect("{\"cell\":\"" + cell / COLUMNS + ":" + cell % COLUMNS + "\",\"start\":" + window.getStart()
          + ",\"n\":" + totals.n + ",\"speed\":" + (double) totals.sum / totals.n + "}");
    }
  }
}
