/** The MQTT sink at an outside broker. */
import { setTimeout as sleep } from 'node:timers/promises';
import { Backoff } from '../../base/backoff.js';
import { ContraflowError, messageOf } from '../../base/errors.js';
import type { BytesWriter, ConnectorContext, Receipt } from '../../connector/define.js';
import { type Connection, dial, resolveEndpoint, stableClientId } from '../../mqtt/connection.js';
import { PublishWindow } from '../../mqtt/publisher.js';
import { PublishingWire, type Refusal } from '../../mqtt/publishing-wire.js';
import type { MqttSinkSpec } from '../../mqtt/settings.js';
import type { OutputRecord } from '../../storage/output-records.js';

const FIRST_LIMIT = 32;
/** After a refusal that will pass, records go one at a time for this long, so that none overtakes another. */
const SINGLY_MS = 5000;
const PAUSES = { firstMs: 50, longestMs: 1000 };
/** Shorter pauses are ordinary pacing by a quota, and no problem. */
const REPORTED_PAUSE_MS = 800;
/** Mosquitto hangs up after each refusal. Past this many in a row, the pause before a new connection grows. */
const QUICK_REFUSALS = 100;
/** A record that fails alone this many times, for no given reason, is refused. */
const TRIES = 3;
const LONGEST_PATIENCE_MS = 30_000;

const [WAITING, ACCEPTED, REJECTED] = [0, 1, 2];

interface Write {
  records: OutputRecord[];
  receipt: Receipt;
  /** Of each record. */
  states: Uint8Array;
  settled: number;
  /** How often the first unsettled record has failed alone. */
  failures: number;
}

/**
 * Uses a clean session: the outbox, not the client, remembers what is still to be sent. When the broker hangs up it
 * connects again by itself and sends the first unanswered record alone, which shows whether that was the cause.
 */
export class RemoteSink implements BytesWriter {
  private readonly closing = new AbortController();
  private connection: Connection<PublishingWire> | undefined;
  private window: PublishWindow | undefined;
  private broker = '';
  private retain = false;
  /** How far it may send past the first unsettled record. It falls to one at a failure, and each success adds one. */
  private limit = FIRST_LIMIT;
  private singlyUntil = 0;
  private readonly backoff = new Backoff(PAUSES);
  private refusedInARow = 0;
  /** Each doubles the wait for the next acknowledgement, as a broker may be holding them back until it has room. */
  private timeouts = 0;

  constructor(
    private readonly spec: MqttSinkSpec,
    private readonly context: ConnectorContext,
  ) {}

  async start(): Promise<undefined> {
    const { qos } = await this.connect();
    const { spec, broker } = this;
    const { log } = this.context;
    if (qos < spec.qos) log.warn({ broker }, 'The broker takes only QoS 0, so records are published with that');
    if (spec.retain && !this.retain) log.warn({ broker }, 'The broker retains nothing, so records are not retained');
    return undefined;
  }

  async writeBytes(records: OutputRecord[], receipt: Receipt): Promise<undefined> {
    const write: Write = { records, receipt, states: new Uint8Array(records.length + 1), settled: 0, failures: 0 };
    while (write.settled < records.length && !receipt.halted) {
      const window = this.window?.loss ? await this.reconnect() : this.window;
      if (!window || this.closing.signal.aborted) throw new ContraflowError('SINK_FAILED', 'The sink is not open.');
      const [from, sentBefore] = [write.settled, window.sent];
      const refusal = await this.publish(write, window);
      if (!refusal || this.closing.signal.aborted) continue;
      // On a used connection, an earlier record may have been the cause.
      const alone = write.settled === from && window.sent === (window.loss ? 0 : sentBefore) + 1;
      await this.recover(write, refusal, alone, refusal === window.loss);
    }
    return undefined;
  }

  async close(): Promise<void> {
    this.closing.abort();
    await this.connection?.end();
  }

  private async connect(): Promise<PublishWindow> {
    const { spec, closing } = this;
    const endpoint = await resolveEndpoint(spec, 'SINK_FAILED');
    this.broker = endpoint.label;
    this.connection = await dial(endpoint, {
      version: spec.version,
      keepalive: spec.keepalive,
      clientId: spec.clientId ?? stableClientId(this.context),
      clean: true,
      wrap: (socket, level) => new PublishingWire(socket, level),
      signal: closing.signal,
    });
    if (closing.signal.aborted) await this.connection.end();
    this.retain = spec.retain && this.connection.connack.properties?.retainAvailable !== false;
    const patienceMs = Math.min(spec.keepalive || LONGEST_PATIENCE_MS, LONGEST_PATIENCE_MS);
    this.window = new PublishWindow(this.connection, spec.qos, () => patienceMs * 2 ** Math.min(this.timeouts, 4));
    return this.window;
  }

  private reconnect(): Promise<PublishWindow> {
    return this.connect().catch((cause) => {
      throw new ContraflowError('SINK_FAILED', messageOf(cause), { cause });
    });
  }

  /** Sends until the write is over or something fails, and then gives why a record is left with no final answer. */
  private async publish(write: Write, window: PublishWindow): Promise<Refusal | undefined> {
    const { records, receipt, states } = write;
    let refusal: Refusal | undefined;
    const stopped = (): boolean => refusal !== undefined || receipt.halted;
    for (let next = write.settled, over = false; !over; ) {
      const end = Math.min(records.length, write.settled + Math.min(this.limit, window.size));
      for (; next < end && !stopped() && !window.loss; next++) {
        if (states[next] !== WAITING) continue;
        const index = next;
        const { id, route: topic, payload, traceparent } = records[index];
        const userProperties = traceparent ? ['id', id, 'traceparent', traceparent] : ['id', id];
        window.send({ topic, payload, qos: window.qos, retain: this.retain, userProperties }, (answer) => {
          if (!answer) this.accept(write, index);
          else if (answer.fault !== 'message') refusal ??= answer;
          else {
            this.reject(write, index, answer);
            if (this.refusedInARow < QUICK_REFUSALS) this.backoff.reset();
          }
        });
      }
      if (window.inFlight > 0) await window.progress();
      if (window.isOverdue) receipt.waiting(`${this.broker} has not acknowledged "${records[write.settled].route}"`);
      over = window.loss !== undefined || (window.inFlight === 0 && (stopped() || next === records.length));
      await this.settle(write);
    }
    return write.settled === records.length ? undefined : (window.loss ?? refusal);
  }

  private async recover(write: Write, refusal: Refusal, alone: boolean, lost: boolean): Promise<void> {
    const { records, receipt, states, settled } = write;
    const { fault, cause } = refusal;
    const problem = lost ? `Lost the connection to ${this.broker}: ${cause}` : this.describe(records[settled], refusal);
    if (lost && fault === 'broker') throw new ContraflowError('SINK_FAILED', problem);
    this.limit = 1;
    if (!lost) this.singlyUntil = performance.now() + SINGLY_MS;
    if (lost && this.window?.timedOut) this.timeouts++;
    const pauseMs = this.backoff.next();
    if (alone && (fault === 'message' || (fault === 'unknown' && ++write.failures === TRIES))) {
      this.reject(write, settled, refusal);
      await this.settle(write);
    } else {
      // A hang-up after a refusal must not hide that refusal.
      if (lost ? fault === 'unknown' && this.refusedInARow === 0 : pauseMs >= REPORTED_PAUSE_MS)
        receipt.waiting(problem);
      // What the broker retains must be the newest, so records that got ahead are sent again.
      for (let at = settled; this.retain && at < records.length; at++)
        if (states[at] === ACCEPTED) states[at] = WAITING;
    }
    await sleep(pauseMs, undefined, { signal: this.closing.signal }).catch(() => {});
  }

  private accept({ states }: Write, index: number): void {
    states[index] = ACCEPTED;
    this.backoff.reset();
    this.timeouts = this.refusedInARow = 0;
    if (this.limit > 1 || performance.now() > this.singlyUntil) this.limit++;
  }

  private reject({ records, receipt, states }: Write, index: number, refusal: Refusal): void {
    states[index] = REJECTED;
    this.refusedInARow++;
    receipt.reject(records[index], this.describe(records[index], refusal));
  }

  private describe({ route }: OutputRecord, { cause }: Refusal): string {
    return `${this.broker} refused "${route}": ${cause}`;
  }

  private async settle(write: Write): Promise<void> {
    const settled = write.states.indexOf(WAITING, write.settled);
    if (settled === write.settled) return;
    write.settled = settled;
    write.failures = 0;
    await write.receipt.settled(settled);
  }
}
