/** The two ways to send a test's load: to an MQTT broker, and to an HTTP source. */

import { setTimeout as sleep } from 'node:timers/promises';
import type { Ledger } from './audit.js';
import { type Credentials, linkTo } from './broker-link.js';
import { type Fleet, now, payloadParts, publishTemplate, type Schedule, Template } from './messages.js';
import type { MqttAddress } from './target.js';

export interface Sender {
  /** Resolves when the load is over, with what went wrong along the way. */
  send(start: number, stop: AbortSignal): Promise<{ problems: string[]; notes: string[] }>;
  close(): Promise<void>;
}

interface FleetLoad {
  fleet: Fleet;
  schedule: Schedule;
  credentials: Credentials;
  /** From the start: when to give up on what is still unsent or unacknowledged. */
  limitMs: number;
}

const PACKET_IDS = 0xffff;
const LARGEST_BATCH = 2000;
const FREE = -1;
const LAST_ANSWERS_MS = 1000;

/** Sends without waiting for answers: every millisecond, all that is due leaves in one write. */
export async function mqttSender(address: MqttAddress, load: FleetLoad, ledger: Ledger): Promise<Sender> {
  const { schedule, limitMs } = load;
  const { template, idAt } = publishTemplate(address.topic, load.fleet);
  const size = template.bytes.length;
  const serialOf = new Int32Array(PACKET_IDS + 1).fill(FREE);
  const idOf = (serial: number): number => (serial % PACKET_IDS) + 1;
  let start = 0;
  const acknowledged = (id: number): void => {
    if (serialOf[id] !== FREE) ledger.acknowledge(serialOf[id], start + schedule.dueAt(serialOf[id]));
    serialOf[id] = FREE;
  };
  // On MQTT 5 a broker may allow only 20 in flight, a limit that a fleet of many connections would never meet.
  const link = await linkTo(address.broker, load.credentials, { acknowledged }, '3.1.1');
  let cut: string | undefined;
  void link.closed.then((cause) => (cut = cause));

  const sendDue = (): void => {
    const elapsed = now() - start;
    const last = Math.min(schedule.total, ledger.sent + LARGEST_BATCH);
    let end = ledger.sent;
    while (end < last && serialOf[idOf(end)] === FREE && schedule.dueAt(end) <= elapsed) end++;
    if (end === ledger.sent) return;
    const frames = Buffer.allocUnsafe((end - ledger.sent) * size).fill(template.bytes);
    for (let offset = 0; offset < frames.length; offset += size) {
      const serial = ledger.send();
      serialOf[idOf(serial)] = serial;
      template.stamp(frames, offset, serial, start + schedule.dueAt(serial));
      frames.writeUInt16BE(idOf(serial), offset + idAt);
    }
    link.wire.write(frames);
  };

  return {
    close: link.end,
    async send(startAt, stop) {
      start = startAt;
      let deadline = start + limitMs;
      while (ledger.acknowledged < (stop.aborted ? ledger.sent : schedule.total) && !cut && now() < deadline) {
        if (stop.aborted) deadline = Math.min(deadline, now() + LAST_ANSWERS_MS);
        else if (link.wire.writable) sendDue();
        await sleep(1);
      }
      if (cut) return { problems: [`The connection to the broker was lost: ${cut}.`], notes: [] };
      const behind = stop.aborted ? 0 : schedule.total - ledger.acknowledged;
      const problem = `The broker did not keep up: ${behind} of ${schedule.total} messages were not acknowledged in time.`;
      return { problems: behind > 0 ? [problem] : [], notes: [] };
    },
  };
}

interface HttpLoad {
  fleet: Fleet;
  token: string;
  connections: number;
  /** Left out: as fast as answers come. */
  rate?: number;
  durationMs: number;
}

/** The rate limit, and a full journal. Any other refusal is a fault. */
const PUSH_BACK = [429, 503];

type Posted = { serial: number; due: number };

/** Posts one record a request, with autocannon. Each connection waits for its answer before it sends again. */
export async function httpSender(url: string, load: HttpLoad, ledger: Ledger): Promise<Sender> {
  const { default: autocannon } = await import('autocannon');
  const template = new Template(payloadParts(load.fleet));
  const refusals = new Map<number, number>();
  const options: import('autocannon').Options = {
    url,
    method: 'POST',
    headers: { authorization: `Bearer ${load.token}`, 'content-type': 'application/json' },
    connections: load.connections,
    overallRate: load.rate,
    maxOverallRequests: load.rate && Math.max(load.connections, Math.round((load.rate * load.durationMs) / 1000)),
    duration: load.durationMs / 1000,
    // It looks whether its time is up only this often.
    sampleInt: 50,
    requests: [
      {
        setupRequest(request, context) {
          const { serial, due } = Object.assign(context, { serial: ledger.send(), due: now() });
          request.body = Buffer.from(template.bytes);
          template.stamp(request.body, 0, serial, due);
          return request;
        },
        onResponse(status, _body, context) {
          if (status === 202) ledger.acknowledge((context as Posted).serial, (context as Posted).due);
          else refusals.set(status, (refusals.get(status) ?? 0) + 1);
        },
      },
    ],
  };
  return {
    close: async () => {},
    send: (_start, stop) =>
      new Promise((resolve, reject) => {
        // Without `bailout` it would dial a runtime that has gone in a tight loop.
        const cannon = autocannon({ ...options, bailout: 10 * load.connections }, (error, result) => {
          if (error) return reject(error);
          const notes: string[] = [];
          const problems = result.errors > 0 ? [`${result.errors} requests timed out or lost their connection.`] : [];
          for (const [status, count] of refusals) {
            const advice = status === 429 ? '; raise `run --rate-limit`' : '';
            (PUSH_BACK.includes(status) ? notes : problems).push(
              `${count} requests were refused with HTTP ${status}${advice}.`,
            );
          }
          resolve({ problems, notes });
        });
        if (stop.aborted) cannon.stop();
        stop.addEventListener('abort', () => cannon.stop());
      }),
  };
}
