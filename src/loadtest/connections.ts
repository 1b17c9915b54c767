/**
 * A load test's connections. It sends to an MQTT broker or an HTTP source, and reads the results as the workflow's own
 * consumer would: from a topic, or from the end of a file.
 */

import { randomBytes } from 'node:crypto';
import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import type { Duplex } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError, messageOf } from '../base/errors.js';
import { type Connection, dial, type ProtocolLevel, resolveEndpoint } from '../mqtt/connection.js';
import { FrameSlicer, pubacks } from '../mqtt/frames.js';
import { Wire } from '../mqtt/wire.js';
import { toMqttFilter } from '../workflow/topics.js';
import type { Findings, Ledger } from './audit.js';
import { type Fleet, type Load, now, payloadParts, publishTemplate, scheduleOf, Template } from './messages.js';
import type { MqttAddress } from './target.js';

export interface Sending {
  load: Load;
  /** The runtime's, for HTTP. */
  token: string;
  credentials: Credentials;
  /** How long to wait for a runtime or a broker that is behind. */
  patienceMs: number;
  /** Ends the sending early. What was sent is still audited. */
  stop: AbortSignal;
}

export interface Sender {
  /** Resolves when the load is over, with what went wrong along the way. */
  send(start: number): Promise<Findings>;
  close?(): Promise<void>;
}

const PACKET_IDS = 0xffff;
const LARGEST_BATCH = 2000;
const FREE = -1;
const LAST_ANSWERS_MS = 1000;

/** Sends without waiting for answers: every millisecond, all that is due leaves in one write. */
export async function mqttSender(address: MqttAddress, test: Sending, fleet: Fleet, ledger: Ledger): Promise<Sender> {
  const { load, stop } = test;
  const schedule = scheduleOf(load);
  const { template, idAt } = publishTemplate(address.topic, fleet);
  const size = template.bytes.length;
  const serialOf = new Int32Array(PACKET_IDS + 1).fill(FREE);
  const idOf = (serial: number): number => (serial % PACKET_IDS) + 1;
  let start = 0;
  const acknowledged = (id: number): void => {
    if (serialOf[id] !== FREE) ledger.acknowledge(serialOf[id], start + schedule.dueAt(serialOf[id]));
    serialOf[id] = FREE;
  };
  // On MQTT 5 a broker may allow only 20 in flight, a limit that a fleet of many connections would never meet.
  const link = await linkTo(address.broker, test.credentials, { acknowledged }, '3.1.1');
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
    async send(startAt) {
      start = startAt;
      let deadline = start + load.durationMs + test.patienceMs;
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

/** The rate limit, and a full journal. Any other refusal is a fault. */
const PUSH_BACK = [429, 503];

type Posted = { serial: number; due: number };

/** Posts one record a request, with autocannon. Each connection waits for its answer before it sends again. */
export async function httpSender(url: string, test: Sending, fleet: Fleet, ledger: Ledger): Promise<Sender> {
  const { load, token, stop } = test;
  const rate = load.flatOut ? undefined : load.rate;
  const { default: autocannon } = await import('autocannon');
  const template = new Template(payloadParts(fleet));
  const refusals = new Map<number, number>();
  const options: import('autocannon').Options = {
    url,
    method: 'POST',
    headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json' },
    connections: load.connections,
    overallRate: rate,
    maxOverallRequests: rate && Math.max(load.connections, Math.round((rate * load.durationMs) / 1000)),
    duration: load.durationMs / 1000,
    // It looks whether its time is up only this often.
    sampleInt: 50,
    // Without this it would dial a runtime that has gone in a tight loop.
    bailout: 10 * load.connections,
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
    async send() {
      const { errors } = await new Promise<{ errors: number }>((resolve, reject) => {
        const cannon = autocannon(options, (error, result) => (error ? reject(error) : resolve(result)));
        if (stop.aborted) cannon.stop();
        stop.addEventListener('abort', () => cannon.stop());
      });
      const notes: string[] = [];
      const problems = errors > 0 ? [`${errors} requests timed out or lost their connection.`] : [];
      for (const [status, count] of refusals) {
        const text = `${count} requests were refused with HTTP ${status}${status === 429 ? '; raise `run --rate-limit`' : ''}.`;
        (PUSH_BACK.includes(status) ? notes : problems).push(text);
      }
      return { problems, notes };
    },
  };
}

export interface ResultReader {
  /** Why it stopped reading, if it did. */
  problem?: string;
  close(): Promise<void>;
}

const POLL_MS = 5;
const NEWLINE = 10;

export async function readTopic(
  { broker, topic }: MqttAddress,
  credentials: Credentials,
  message: (result: Buffer) => void,
): Promise<ResultReader> {
  const link = await linkTo(broker, credentials, { message });
  const reader: ResultReader = { close: link.end };
  const cut = link.closed.then((cause) => (reader.problem = cause));
  const subscribed = link.client.subscribeAsync(toMqttFilter(topic), { qos: 1 });
  const problem = await Promise.race([cut, subscribed.then(() => undefined, messageOf)]);
  if (problem === undefined) return reader;
  await link.end();
  throw new ContraflowError('UNREACHABLE', `Cannot subscribe to ${topic}: ${problem}`);
}

export function readFileEnd(file: string, line: (result: Buffer) => void): ResultReader {
  const descriptor = open(file);
  const block = Buffer.allocUnsafe(1 << 20);
  let position = fstatSync(descriptor).size;
  let rest = Buffer.alloc(0);
  const poll = (): void => {
    const length = readSync(descriptor, block, 0, block.length, position);
    if (length === 0) return;
    position += length;
    rest = Buffer.concat([rest, block.subarray(0, length)]);
    for (let end = rest.indexOf(NEWLINE); end >= 0; end = rest.indexOf(NEWLINE)) {
      line(rest.subarray(0, end));
      rest = rest.subarray(end + 1);
    }
  };
  const timer = setInterval(poll, POLL_MS);
  return {
    async close() {
      clearInterval(timer);
      closeSync(descriptor);
    },
  };
}

function open(file: string): number {
  try {
    const descriptor = openSync(file, 'r');
    if (fstatSync(descriptor).isFile()) return descriptor;
    closeSync(descriptor);
    throw new Error('it is not a file');
  } catch (error) {
    const hint = 'Name it with --results-file, or use --audit counts.';
    throw new ContraflowError('BAD_REQUEST', { place: { file }, message: `cannot be read: ${messageOf(error)}`, hint });
  }
}

interface Credentials {
  username?: string;
  password?: string;
  /** The path of a PEM file. */
  ca?: string;
}

interface Listener {
  message?(payload: Buffer): void;
  acknowledged?(packetId: number): void;
}

const PUBACK_HEADER = 0x40;
/** A wake-up for each packet would take the cores from what is measured. Latency reads up to this much too high. */
const GATHER_MS = 1;

/** MQTT.js connects, subscribes and pings, and messages bypass it for speed. */
class SlicingWire extends Wire {
  private readonly slicer: FrameSlicer;
  private readonly toAcknowledge: number[] = [];

  constructor(socket: Duplex, level: ProtocolLevel, listener: Listener) {
    super(socket);
    this.slicer = new FrameSlicer(level, {
      publish: (_topic, payload, packetId) => {
        listener.message?.(payload);
        if (packetId > 0) this.toAcknowledge.push(packetId);
      },
      control: (frame) => {
        if (frame[0] === PUBACK_HEADER) listener.acknowledged?.(frame.readUInt16BE(2));
        else super.receive(frame);
      },
    });
  }

  protected override receive(chunk: Buffer): void {
    try {
      this.slicer.feed(chunk);
    } catch (error) {
      this.fail(error as Error);
    }
    if (this.toAcknowledge.length > 0 && this.writable) this.write(pubacks(this.toAcknowledge.splice(0)));
    this.rest(GATHER_MS);
  }
}

async function linkTo(
  url: string,
  { username, password, ca }: Credentials,
  listener: Listener,
  version?: '3.1.1',
): Promise<Connection> {
  return dial(await resolveEndpoint({ url, username, password, tls: ca ? { ca } : undefined }, 'BAD_REQUEST'), {
    clientId: `loadtest${randomBytes(6).toString('hex')}`,
    clean: true,
    keepalive: 60_000,
    version,
    properties: { receiveMaximum: 0xffff },
    wrap: (socket, level) => new SlicingWire(socket, level, listener),
  });
}
