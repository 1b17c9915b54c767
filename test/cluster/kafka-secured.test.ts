/** Against a broker of its own, which asks for SASL over TLS and deletes old messages at once. */
import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, expect, it, onTestFinished } from 'vitest';
import { FakeInlet, numbers } from '../mqtt/support.js';
import { context } from '../sources/support.js';
import { startRun } from '../support/cli.js';
import { createKafkaSource } from '../support/connectors.js';
import { scratch, until } from '../support/scratch.js';
import { startKafka } from './support/broker.js';
import { statusOf } from './support/cluster.js';
import { testTopic } from './support/topics.js';

const PASSWORD = 'right-horse-battery';
const login = { 'security.protocol': 'sasl_ssl', 'sasl.mechanism': 'PLAIN', 'sasl.username': 'fleet' };
let address: string;
let settings: Record<string, string>;

beforeAll(async () => {
  const cwd = mkdtempSync(join(tmpdir(), 'contraflow-'));
  const request = 'req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=kafka -addext subjectAltName=IP:127.0.0.1';
  execFileSync('openssl', `${request} -out cert.pem -keyout key.pem`.split(' '), { cwd, stdio: 'ignore' });
  writeFileSync(join(cwd, 'both.pem'), ['key.pem', 'cert.pem'].map((name) => readFileSync(join(cwd, name))).join(''));
  const broker = await startKafka(
    {
      'ssl.keystore.type': 'PEM',
      'ssl.keystore.location': join(cwd, 'both.pem'),
      'sasl.enabled.mechanisms': 'PLAIN',
      'listener.name.client.plain.sasl.jaas.config': `org.apache.kafka.common.security.plain.PlainLoginModule required user_fleet="${PASSWORD}";`,
      'log.initial.task.delay.ms': '0',
      'log.retention.check.interval.ms': '200',
    },
    'SASL_SSL',
  );
  address = broker.address;
  settings = { ...login, 'sasl.password': PASSWORD, 'ssl.ca.location': join(cwd, 'cert.pem') };
  return () => broker.stop().then(() => rmSync(cwd, { recursive: true }));
}, 150_000);

const newTopic = () => testTopic({ 'bootstrap.servers': address, ...settings });

it('reads and writes with SASL over TLS, and names a failed login without showing the password', async () => {
  const [input, output] = [await newTopic(), await newTopic()];
  await Promise.all([input.create(), output.create()]);
  (await input.producer()).send('{"speed":3}', 'bus-1');
  const using = (password: string) => ({
    type: 'kafka',
    brokers: address,
    key: 'vehicle',
    settings: { ...login, 'sasl.password': password, 'ssl.ca.location': 'ca.pem' },
  });
  const workflow = {
    sources: { in: { ...using(PASSWORD), topic: input.name }, denied: { ...using('wrong-horse'), topic: input.name } },
    sinks: {
      out: { ...using(PASSWORD), from: 'in', topic: output.name },
      barred: { ...using('wrong-horse'), from: ['in', 'denied'], topic: output.name },
    },
  };
  const folder = scratch({ 'w.json': JSON.stringify(workflow), 'ca.pem': readFileSync(settings['ssl.ca.location']) });
  const run = await startRun([join(folder, 'w.json')], { cwd: scratch(), ready: false, args: ['--workers', '1'] });
  await run.waitFor(async () => (await output.read()).length > 0);
  expect(await output.read()).toMatchObject([{ key: 'bus-1', value: '{"speed":3,"vehicle":"bus-1"}' }]);
  const status = await run.waitFor(async () => {
    const status = await statusOf(run);
    return [status.sources[1], status.sinks[1]].every(({ problem }) => /authentication/i.test(problem)) && status;
  });
  const { code, stderr } = await run.stop();
  expect(code).toBe(0);
  expect(stderr + JSON.stringify(status)).not.toContain('horse');
});

it('reports the offsets that Kafka deleted before they were read, once, and goes on', async () => {
  const topic = await newTopic();
  await topic.create(1, { 'retention.ms': '3000' });
  const started = async (position?: string) => {
    const spec = { type: 'kafka', topic: [topic.name], start: 'earliest', brokers: [address], settings };
    const [source, inlet] = [createKafkaSource(spec, context), new FakeInlet()];
    onTestFinished(() => source.stop());
    await source.start(inlet, position);
    await until(() => inlet.up);
    return { source, inlet };
  };
  const first = await started();
  await first.source.stop();
  const { send } = await topic.producer();
  for (const number of numbers(10)) send(number);
  await until(async () => (await topic.range()).lowOffset === 10);

  const { inlet } = await started(first.inlet.storedPosition);
  await inlet.received(1);
  send('later');
  await inlet.received(2);
  expect(inlet.messages.map(({ fault, payload }) => fault ?? payload)).toEqual([
    `Kafka deleted offsets 0 to 9 of "${topic.name}", partition 0, before they were read`,
    'later',
  ]);
});
