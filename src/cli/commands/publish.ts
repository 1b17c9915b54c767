import { setTimeout as sleep } from 'node:timers/promises';
import { type Command, Option } from 'commander';
import { ContraflowError } from '../../base/errors.js';
import { addCommand, positiveNumber } from '../options.js';
import { counted, print, printJson, printWarnings } from '../output.js';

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

export function publishCommand(program: Command): void {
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
}

async function publish(file: string, options: PublishOptions): Promise<void> {
  const { url = options.broker, username, password, ca } = options;
  if (url === undefined) throw new ContraflowError('BAD_REQUEST', 'Name the broker, as in --url mqtt://127.0.0.1:1883');
  const [{ connectPublisher }, { readCapture }] = await Promise.all([
    import('../../mqtt/publisher.js'),
    import('../../sources/file/capture.js'),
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
  if (published === 0)
    throw new ContraflowError('BAD_REQUEST', `${file} holds no line of the form "TIME TOPIC PAYLOAD"`);

  const seconds = Number(((performance.now() - started) / 1000).toFixed(2));
  if (options.json) printJson({ published, skipped, seconds });
  else print(`Published ${counted(published, 'message')} in ${seconds} s; skipped ${counted(skipped, 'line')}.`);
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
