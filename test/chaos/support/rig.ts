/** A workflow between two Mosquittos, with an HTTP source and an HTTP and a file sink besides, and traffic for it. */
import { realpathSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { readRecords } from '../../support/cli.js';
import { startMosquitto } from '../../support/mosquitto.js';
import { scratch, until } from '../../support/scratch.js';
import { Ledger, type Message } from './ledger.js';
import { startProxy } from './proxy.js';
import { lastingClient, receiveHttp, receiveMqtt } from './receivers.js';
import { type Faults, type Subject, spawnSubject } from './subject.js';

const BEAT_MS = 25;
const PER_BEAT = 3;
const MQTT_SOURCES = ['mqtt5', 'mqtt3'];

const tally = (version: number) => `
  import { defineService, keyedScan } from 'contraflow';
  export default defineService({
    version: '${version}',
    key: (message) => message.vehicle,
    pipeline: (messages$) => messages$.pipe(keyedScan(
      'tally',
      ({ count, sum }, { serial, vehicle }) => ({ serial, vehicle, count: count + 1, sum: sum + serial, version: ${version} }),
      () => ({ count: 0, sum: 0 }),
    )),
  });`;

async function broker() {
  const mosquitto = await startMosquitto();
  onTestFinished(() => mosquitto.stop());
  return { ...mosquitto, proxy: await startProxy(mosquitto.port) };
}

export type Rig = Awaited<ReturnType<typeof createRig>>;

export async function createRig({ eager = false, keepalive = '30s' } = {}) {
  const ledger = new Ledger();
  const [input, output, http] = [await broker(), await broker(), await receiveHttp(ledger)];
  await receiveMqtt(output.url, ledger);
  const publisher = await lastingClient(input.url, 'fleet');
  const workflow = {
    name: 'chaos',
    sources: {
      // No source has `dedupe`, which would hide a message that is stored or replayed twice.
      mqtt5: { type: 'mqtt', url: input.proxy.url, topic: 'mqtt5/+', version: '5', keepalive },
      mqtt3: { type: 'mqtt', url: input.proxy.url, topic: 'mqtt3/+', version: '3.1.1', keepalive },
      posts: { type: 'http' },
    },
    services: { tally: { from: [...MQTT_SOURCES, 'posts'], module: './v1.ts', replicas: 2 } },
    sinks: {
      mqtt: { from: 'tally', type: 'mqtt', url: output.proxy.url, topic: 'out/{vehicle}', keepalive },
      http: { from: 'tally', type: 'http', url: http.url, envelope: true, timeout: '2s' },
      file: { from: 'tally', type: 'file', path: 'out.ndjson' },
    },
  };
  const folder = realpathSync(scratch({ 'workflow.yaml': JSON.stringify(workflow), 'v1.ts': tally(1) }));
  let versions = 1;
  let unconfirmed = 0;
  let posting = false;
  let posts = 0;
  /** A request with an Idempotency-Key is sent again until it is answered twice. */
  let keyed: { key: string; messages: Message[]; answers: number } | undefined;
  let traffic: NodeJS.Timeout | undefined;
  onTestFinished(() => clearInterval(traffic));

  function publish(count: number) {
    for (let index = 0; index < count; index++) {
      const source = MQTT_SOURCES[index % MQTT_SOURCES.length];
      const message = ledger.next(source);
      unconfirmed++;
      publisher.publish(`${source}/${message.vehicle}`, JSON.stringify(message), { qos: 1 }, (error) => {
        unconfirmed--;
        if (!error) ledger.acknowledged.add(message.serial);
      });
    }
  }

  async function post(count: number) {
    if (posting || !rig.subject.alive || !rig.subject.url) return;
    posting = true;
    const messages =
      keyed?.messages ?? Array.from({ length: count }, () => ({ ...ledger.next('http'), padding: rig.padding }));
    if (!keyed && posts++ % 2 === 0) keyed = { key: `request-${posts}`, messages, answers: 0 };
    const headers = keyed && { 'idempotency-key': keyed.key };
    const answer = await rig.subject.request('/ingest/chaos/posts', messages, headers).catch(() => undefined);
    if (answer?.status === 202) {
      for (const { serial } of messages) ledger.acknowledged.add(serial);
      if (keyed && ++keyed.answers === 2) keyed = undefined;
    }
    await answer?.text().catch(() => {});
    posting = false;
  }

  const rig = {
    ...{ ledger, folder, input, output, http, publish },
    subject: undefined as unknown as Subject,
    /** Goes into each posted message, to fill segments. */
    padding: '',

    spawn(faults: Faults = {}) {
      rig.subject = spawnSubject(folder, eager, faults);
      return rig.subject;
    },

    /** Starts the runtime, and the traffic once the broker has its subscription. */
    async start(faults?: Faults) {
      await rig.spawn(faults).ready();
      traffic ??= setInterval(() => {
        publish(PER_BEAT);
        void post(PER_BEAT);
      }, BEAT_MS);
    },

    /** Swaps the service. The process may die before it answers, but must not refuse. */
    async deploy() {
      const version = ++versions;
      const file = join(folder, `v${version}.ts`);
      writeFileSync(file, tally(version));
      const answer = await rig.subject.request('/api/v1/services/tally/deploy', { file, trial: false }).catch(() => {});
      if (answer?.ok) ledger.version = version;
      else if (answer) throw new Error(`The swap was refused: ${await answer.text()}`);
    },

    /** Waits until messages sent from now on, by each source, have reached these sinks. */
    async flowing(sinks: ('mqtt' | 'http')[] = ['mqtt', 'http']) {
      const from = ledger.sent.length;
      const arrived = (sink: 'mqtt' | 'http', source: string) =>
        ledger.sent
          .slice(from)
          .some((sent) => sent.vehicle.startsWith(source) && ledger.received[sink].has(sent.serial));
      await rig.subject.waitFor(() =>
        sinks.every((sink) => [...MQTT_SOURCES, 'http'].every((source) => arrived(sink, source))),
      );
    },

    /** Ends the traffic, lets everything arrive, and holds the result against the ledger. */
    async audit() {
      await rig.flowing();
      clearInterval(traffic);
      await until(() => unconfirmed === 0 && !posting);
      while (keyed) await post(0);
      // Each queues behind all else from its source, so whatever is missing after them is lost.
      const from = ledger.sent.length;
      publish(MQTT_SOURCES.length);
      await post(1);
      const { subject } = rig;
      const sinks = Object.values(ledger.received);
      await subject.waitFor(() =>
        sinks.every((received) => ledger.sent.slice(from).every(({ serial }) => received.has(serial))),
      );
      await subject.waitFor(async () => (await subject.status()).sinks.every(({ pending }) => pending === 0));
      expect(ledger.audit(readRecords(join(folder, 'out.ndjson'))).slice(0, 10)).toEqual([]);
      expect((await subject.status()).deadLetters).toBe(0);
    },
  };
  return rig;
}
