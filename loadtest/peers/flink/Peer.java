import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.file.Paths;
import java.util.Map;
import org.apache.flink.api.common.JobID;
import org.apache.flink.api.common.serialization.SimpleStringEncoder;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.core.fs.Path;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.jobgraph.SavepointRestoreSettings;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.filesystem.OutputFileConfig;
import org.apache.flink.streaming.api.functions.sink.filesystem.bucketassigners.BasePathBucketAssigner;
import org.apache.flink.streaming.api.functions.sink.filesystem.rollingpolicies.OnCheckpointRollingPolicy;

/**
 * An embedded Flink cluster that stays up, with its files in the working folder. It takes one command a line, with tabs
 * between the words, and answers each with "done" and the milliseconds that the JIT has spent so far.
 */
public class Peer {
  private static final Map<String, String> SETTINGS = Map.ofEntries(
      Map.entry("parallelism.default", "1"),
      Map.entry("pipeline.object-reuse", "true"),
      // A type that would need Kryo fails the job.
      Map.entry("pipeline.generic-types", "false"),
      Map.entry("state.backend.type", "hashmap"),
      Map.entry("execution.checkpointing.mode", "EXACTLY_ONCE"),
      Map.entry("execution.checkpointing.interval", "5s"),
      Map.entry("execution.checkpointing.storage", "filesystem"),
      Map.entry("execution.checkpointing.dir", folder("checkpoints")),
      Map.entry("restart-strategy.type", "none"),
      // A new job gets its slot at once.
      Map.entry("slotmanager.requirement-check.delay", "0ms"),
      Map.entry("jobmanager.bind-host", "127.0.0.1"),
      Map.entry("rest.bind-address", "127.0.0.1"),
      Map.entry("rest.bind-port", "0"));

  private final MiniCluster cluster = new MiniCluster(new MiniClusterConfiguration.Builder()
      .setConfiguration(Configuration.fromMap(SETTINGS))
      .setCommonBindAddress("127.0.0.1")
      // The second slot spares a new version the wait for the old one's.
      .setNumSlotsPerTaskManager(2)
      .build());
  private JobID running;
  private String savepoint;

  public static void main(String[] arguments) {
    try {
      new Peer().serve();
      System.exit(0);
    } catch (Throwable failure) {
      failure.printStackTrace();
      System.exit(1);
    }
  }

  private void serve() throws Exception {
    cluster.start();
    BufferedReader commands = new BufferedReader(new InputStreamReader(System.in));
    for (String line = commands.readLine(); line != null; line = commands.readLine()) {
      String[] words = line.split("\t");
      switch (words[0]) {
        case "run" -> run(words[1], words[2], words[3], Long.parseLong(words[4]), Integer.parseInt(words[5]));
        case "deploy" -> deploy(words[1], Integer.parseInt(words[2]), Integer.parseInt(words[3]), Integer.parseInt(words[4]));
        case "stop" -> stopWithSavepoint();
        default -> throw new IllegalArgumentException("There is no command \"" + words[0] + "\"");
      }
      System.out.println("done " + ManagementFactory.getCompilationMXBean().getTotalCompilationTime());
    }
  }

  private void run(String job, String input, String output, long windowMs, int rounds) throws Exception {
    cluster.executeJobBlocking(writing(Jobs.onFile(environment(), job, input, windowMs, rounds), output, 0));
  }

  /** Starts a version of the steady count, from the savepoint of the one before. It is built while that still runs. */
  private void deploy(String output, int version, int keys, int rate) throws Exception {
    // By default records wait up to 100 ms for a buffer to fill, which would pass for a pause.
    StreamExecutionEnvironment env = environment().setBufferTimeout(5);
    JobGraph next = writing(Jobs.steadyCount(env, version, keys, rate), output, version);
    if (running != null) stopWithSavepoint();
    if (savepoint != null) next.setSavepointRestoreSettings(SavepointRestoreSettings.forPath(savepoint));
    running = cluster.submitJob(next).get().getJobID();
  }

  private void stopWithSavepoint() throws Exception {
    savepoint = cluster.stopWithSavepoint(running, folder("savepoints"), false, SavepointFormatType.NATIVE).get();
    running = null;
  }

  private static StreamExecutionEnvironment environment() {
    return new StreamExecutionEnvironment(Configuration.fromMap(SETTINGS));
  }

  private static JobGraph writing(DataStream<String> lines, String output, int version) {
    FileSink<String> sink = FileSink.forRowFormat(new Path(output), new SimpleStringEncoder<String>())
        .withBucketAssigner(new BasePathBucketAssigner<>())
        .withRollingPolicy(OnCheckpointRollingPolicy.build())
        .withOutputFileConfig(OutputFileConfig.builder().withPartPrefix("version-" + version).build())
        .build();
    lines.sinkTo(sink).uid("out");
    return lines.getExecutionEnvironment().getStreamGraph().getJobGraph();
  }

  private static String folder(String name) {
    return Paths.get(name).toAbsolutePath().toUri().toString();
  }
}
