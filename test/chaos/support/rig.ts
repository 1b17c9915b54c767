/** A workflow between two Mosquittos, with an HTTP source and an HTTP and a file sink besides, and traffic for it. */
import { realpathSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { readRecords } from '../../support/cli.js';
import { startMosquitto } from '../../support/mosquitto.js';
import { scratch, until } from '../../support/scratch.js';
import { Ledger } from './ledger.js';
import { startProxy } from './proxy.js';
import { lastingClient, receiveHttp, receiveMqtt } from './receivers.js';
import { type Faults, type Subject, spawnSubject } from './subject.js';

const BEAT_MS = 25;
const PER_BEAT = 3;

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
      broker: { type: 'mqtt', url: input.proxy.url, topic: 'in/+', dedupe: 'serial', keepalive },
      // No dedupe, and no message is posted twice: nothing here could hide one that is replayed twice.
      posts: { type: 'http' },
    },
    services: { tally: { from: ['broker', 'posts'], module: './v1.ts', replicas: 2 } },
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
  let traffic: NodeJS.Timeout | undefined;
  onTestFinished(() => clearInterval(traffic));

  function publish(count: number) {
    for (let index = 0; index < count; index++) {
      const message = ledger.next('mqtt');
      unconfirmed++;
      publisher.publish(`in/${message.vehicle}`, JSON.stringify(message), { qos: 1 }, (error) => {
        unconfirmed--;
        if (!error) ledger.acknowledged.add(message.serial);
      });
    }
  }

  async function post(count: number) {
    if (posting || !rig.subject.alive || !rig.subject.url) return;
    posting = true;
    const messages = Array.from({ length: count }, () => ({ ...ledger.next('http'), padding: rig.padding }));
    const answer = await rig.subject.request('/ingest/chaos/posts', messages).catch(() => undefined);
    if (answer?.status === 202) for (const { serial } of messages) ledger.acknowledged.add(serial);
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
      await rig.subject.waitFor(() => sinks.every((sink) => arrived(sink, 'mqtt') && arrived(sink, 'http')));
    },

    /** Ends the traffic, lets everything arrive, and holds the result against the ledger. */
    async audit() {
      await rig.flowing();
      clearInterval(traffic);
      await until(() => unconfirmed === 0 && !posting);
      // Each queues behind all else from its source, so whatever is missing after them is lost.
      const from = ledger.sent.length;
      publish(1);
      await post(1);
      const { subject } = rig;
      const sinks = Object.values(ledger.received);
      await subject.waitFor(() => sinks.every((received) => received.has(from) && received.has(from + 1)));
      await subject.waitFor(async () => (await subject.status()).sinks.every(({ pending }) => pending === 0));
      expect(ledger.audit(readRecords(join(folder, 'out.ndjson'))).slice(0, 10)).toEqual([]);
      expect((await subject.status()).deadLetters).toBe(0);
    },
  };
  return rig;
}
