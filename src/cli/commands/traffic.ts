/** The commands that send messages to a workflow: `publish` and `loadtest`. */

import { setTimeout as sleep } from 'node:timers/promises';
import { type Command, Option } from 'commander';
import { withClientOptions } from '../client.js';
import type { LoadtestFlags } from '../loadtest.js';
import {
  addCommand,
  COPY_COMMAND,
  duration,
  positiveDuration,
  positiveNumber,
  usageError,
  wholeNumber,
} from '../options.js';
import { counted, printResult, printWarnings } from '../output.js';

const MOST_WARNINGS = 10;
// A broker would drop the connection at such a topic.
const UNPUBLISHABLE = /^$|[#+\p{Cc}]/u;

interface PublishOptions {
  url?: string;
  broker?: string;
  speed: number;
  rate?: number;
  fast?: boolean;
  qos: string;
  username?: string;
  password?: string;
  ca?: string;
  json?: boolean;
}

export function addTrafficCommands(program: Command): void {
  addCommand(program, 'publish', 'replay a capture to an MQTT broker, at its recorded pace by default', [
    'publish monday.capture --url mqtt://127.0.0.1:1883',
    'publish monday.capture.gz --url mqtt://127.0.0.1:1883 --rate 2000',
  ])
    .argument('<capture>', 'a file of lines "TIME TOPIC PAYLOAD", gzipped or not')
    .option('--url <url>', 'the broker: mqtt://, mqtts://, ws:// or wss://')
    .addOption(new Option('--broker <url>', 'the same as --url').conflicts('url'))
    .addOption(new Option('--speed <n>', 'times the recorded pace').argParser(positiveNumber).default(1))
    .addOption(new Option('--rate <n>', 'messages a second').argParser(positiveNumber).conflicts('speed'))
    .addOption(new Option('--fast', 'as fast as the broker takes them').conflicts(['speed', 'rate']))
    .addOption(new Option('--qos <n>', 'the quality of service').choices(['0', '1']).default('1'))
    .addOption(new Option('--username <name>', 'for the broker').env('MQTT_USERNAME'))
    .addOption(new Option('--password <password>', 'for the broker').env('MQTT_PASSWORD'))
    .option('--ca <file>', "the authority that signed the broker's certificate")
    .option('--json', 'print the result as JSON')
    .action(publish);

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
    const { runLoadtest } = await import('../loadtest.js');
    await runLoadtest(flags);
  });
  program.command(`${COPY_COMMAND} <folder>`, { hidden: true }).action(async (folder: string) => {
    const { runCopy } = await import('../scratch-copy.js');
    await runCopy(folder);
  });
}

async function publish(file: string, options: PublishOptions): Promise<void> {
  const { url = options.broker, username, password, ca } = options;
  if (url === undefined) throw usageError('Name the broker, as in --url mqtt://127.0.0.1:1883');
  const [{ connectPublisher }, { readCapture }] = await Promise.all([
    import('../../mqtt/publisher.js'),
    import('../../sources/file/blocks.js'),
  ]);
  const publisher = await connectPublisher(url, { qos: options.qos === '0' ? 0 : 1, username, password, ca });
  const dueAt = schedule(options);
  const started = performance.now();
  let published = 0;
  let skipped = 0;
  for await (const message of readCapture(file)) {
    if ('fault' in message || UNPUBLISHABLE.test(message.topic)) {
      const fault = 'fault' in message ? message.fault : `nothing can be published to "${message.topic}"`;
      if (++skipped <= MOST_WARNINGS) printWarnings([{ message: fault, place: { file, line: message.line } }]);
      continue;
    }
    const early = started + dueAt(message.time, published) - performance.now();
    if (early >= 1) await sleep(Math.min(early, 2 ** 31 - 1));
    await publisher.publish(message.topic, message.payload);
    published++;
  }
  await publisher.end();
  if (published === 0) throw usageError(`${file} holds no line of the form "TIME TOPIC PAYLOAD"`);

  const seconds = Number(((performance.now() - started) / 1000).toFixed(2));
  printResult(
    options,
    { published, skipped, seconds },
    () => `Published ${counted(published, 'message')} in ${seconds} s; skipped ${counted(skipped, 'line')}.`,
  );
}

/** When a message is due, in milliseconds from the start, so that late timers do not add up. */
function schedule({ fast, rate, speed }: PublishOptions): (time: number, index: number) => number {
  if (fast) return () => 0;
  if (rate !== undefined) return (_time, index) => (index * 1000) / rate;
  let first: number | undefined;
  return (time) => {
    first ??= time;
    return (time - first) / speed;
  };
}
