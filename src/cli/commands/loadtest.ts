import { type Command, Option } from 'commander';
import { withClientOptions } from '../client.js';
import type { LoadtestFlags } from '../loadtest/run-loadtest.js';
import { addCommand, duration, positiveDuration, wholeNumber } from '../options.js';

/** `loadtest` starts its scratch copy with this. It is not for people. */
export const COPY_COMMAND = 'loadtest-copy';

export function loadtestCommand(program: Command): void {
  const about = 'load a scratch copy of a running workflow, and audit loss, repeats and latency';
  const command = addCommand(program, 'loadtest', about, [
    'run configs/loadtest.yaml    # in another terminal: a workflow that passes records through',
    'loadtest --rate 2000 --duration 30s --html load.html',
    'loadtest --shape ramp --rate 20000 --vehicles 50000',
    'loadtest --deploy relay=./relay-v2.ts',
    'loadtest --source posts --flat-out --connections 100',
    'loadtest --live    # the workflow itself, with its broker and its sinks',
  ])
    .option('--live', 'load the workflow itself: the test records stay in its state, and reach its sinks')
    .option('--rate <n>', 'messages a second, at the peak', wholeNumber(1, 1_000_000), 1000)
    .option('--duration <time>', 'how long to send (default: 10s)', positiveDuration)
    .addOption(
      new Option('--shape <shape>', 'MQTT: how the rate changes')
        .choices(['constant', 'step', 'ramp', 'spike'])
        .default('constant'),
    )
    .option('--base-rate <n>', 'where a step, ramp or spike starts (default: a fifth of --rate)', wholeNumber(0))
    .option('--vehicles <n>', 'how many vehicles take turns', wholeNumber(1, 10_000_000), 1000)
    .option('--connections <n>', 'HTTP: how many connections (default: 10)', wholeNumber(1, 10_000))
    .addOption(new Option('--flat-out', 'HTTP: send as fast as answers come').conflicts('rate'))
    .option('--warm-up <time>', "leave the run's first part out of the latency figures", duration)
    .option(
      '--patience <time>',
      'how long to wait while no result comes (default: 30s with a backlog, else 3s)',
      positiveDuration,
    )
    .option('--deploy <service=file>', 'swap a service during the run; with --live the new version stays')
    .option('--deploy-at <time>', 'when (default: halfway)', duration)
    .option('--source <name>', 'the source to load (default: the first of type mqtt or http)')
    .option('--topic <pattern>', "where to publish (default: the source's first topic)")
    .option('--broker <url>', "with --live: the broker (default: the source's)")
    .addOption(new Option('--username <name>', 'for the broker').env('MQTT_USERNAME'))
    .addOption(new Option('--password <password>', 'for the broker').env('MQTT_PASSWORD'))
    .option('--broker-ca <file>', "the authority that signed the broker's certificate")
    .option('--sink <name>', 'the sink to read results from (default: the first of type mqtt or file)')
    .option('--results-topic <filter>', 'read results from this topic')
    .addOption(new Option('--results-file <file>', 'read results from this file').conflicts(['resultsTopic', 'sink']))
    .addOption(
      new Option('--audit <by>', "by the results, by the runtime's counts, or by results if any carries the mark")
        .choices(['results', 'counts', 'auto'])
        .default('auto'),
    )
    .option('--allow-remote', 'allow a runtime or a broker that is not on this machine')
    .option('--html <file>', 'also write a report with charts')
    .option('--force', 'let --html replace a file that is not a report');
  withClientOptions(command).action(async (flags: LoadtestFlags) => {
    const { runLoadtest } = await import('../loadtest/run-loadtest.js');
    await runLoadtest(flags);
  });
  program.command(`${COPY_COMMAND} <folder>`, { hidden: true }).action(async (folder: string) => {
    const { runCopy } = await import('../loadtest/copy-process.js');
    await runCopy(folder);
  });
}
