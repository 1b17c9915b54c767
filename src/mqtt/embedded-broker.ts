/** aedes acknowledges a message as soon as `authorizePublish` calls back, so that is where it is journalled. */

import { once } from 'node:events';
import { createServer, type Socket } from 'node:net';
import { isDeepStrictEqual } from 'node:util';
import type { Aedes, AuthenticateError, Client } from 'aedes';
import { ContraflowError, messageOf } from '../errors.js';
import { tooLarge } from '../limits.js';
import type { Logger } from '../telemetry/logger.js';
import type { BrokerGate } from './broker-gate.js';
import { ClippingWire, isStandIn } from './clipper.js';
import { Intake, whenNotHeld } from './intake.js';
import { Lane, type Publication } from './lane.js';
import type { Wire } from './wire.js';

/** A client is no longer read while this much of its traffic waits for a journal. */
const MAX_WAITING = 10_000;
const MAX_WAITING_BYTES = 8 << 20;
const NUDGE_MS = 200;
const REFUSAL_LOG_MS = 60_000;
const BAD_CREDENTIALS = 4;

export class EmbeddedBroker {
  readonly intake = new Intake();
  /** Resolves once the sources that start along with the broker are attached. */
  readonly started = new Promise<void>((resolve) => whenNotHeld(resolve));
  private readonly server = createServer({ noDelay: true }, (socket) => this.accept(socket));
  private readonly lanes = new WeakMap<Client, Lane>();
  private readonly wires = new Set<Wire>();
  private readonly waitingClients = new Set<Client>();
  private refusalLoggedAt = Number.NEGATIVE_INFINITY;
  private aedes: Aedes | undefined;
  private nudging: NodeJS.Timeout | undefined;

  constructor(
    private gate: BrokerGate,
    private readonly log: Logger,
  ) {}

  async listen(): Promise<void> {
    const { Aedes } = await import('aedes');
    this.aedes = await Aedes.createBroker({
      // No limit: the queue behind it is unbounded and drained by recursion. Lanes bound the work instead.
      concurrency: 0,
      queueLimit: MAX_WAITING,
      authenticate: (_client, username, password, done) => this.authenticate(username, password, done),
      authorizePublish: (client, packet, done) => this.admit(client, packet, done),
    });
    this.aedes.on('clientError', ({ id }, error) => this.log.debug({ client: id }, messageOf(error)));
    const { host, port } = this.gate.spec;
    try {
      await once(this.server.listen(port, host), 'listening');
    } catch (cause) {
      const inUse = (cause as NodeJS.ErrnoException).code === 'EADDRINUSE';
      const problem = {
        message: `The embedded broker cannot listen on ${host}:${port}: ${inUse ? 'the port is in use' : messageOf(cause)}.`,
        hint: inUse
          ? 'Choose another with `broker: { port: N }` in the workflow, or set `url` to use the broker already there.'
          : 'Check `broker: { host, port }` in the workflow.',
      };
      throw new ContraflowError('LISTEN_FAILED', problem, { cause });
    }
    this.server.on('error', (error) => this.log.warn({}, `The embedded broker cannot accept: ${messageOf(error)}`));
    this.nudging = setInterval(() => this.nudge(), NUDGE_MS).unref();
    this.log.info({ host, port }, 'The embedded broker is listening');
  }

  /** If the rules differ, every client must connect again under the new ones. */
  guardWith(gate: BrokerGate): void {
    const changed = !isDeepStrictEqual(gate.spec, this.gate.spec);
    this.gate = gate;
    if (changed) for (const wire of this.wires) wire.destroy();
  }

  /** Sends a message to the broker's clients, and not to sources. */
  forward(message: Publication & { retain: boolean }, done: (error?: Error) => void): void {
    this.aedes?.publish({ ...message, cmd: 'publish', qos: message.qos > 0 ? 1 : 0, dup: false }, done);
  }

  async close(): Promise<void> {
    clearInterval(this.nudging);
    this.server.close();
    await new Promise<void>((resolve) => (this.aedes ? this.aedes.close(resolve) : resolve()));
    for (const wire of this.wires) wire.destroy();
  }

  private accept(socket: Socket): void {
    const wire = new ClippingWire(this.gate.secure(socket), ({ message }) =>
      this.log.warn({}, `A client was disconnected: ${message}`),
    );
    const lane = new Lane(this.intake, true);
    if (this.aedes) this.lanes.set(this.aedes.handle(wire), lane);
    this.wires.add(wire);
    wire.once('close', () => this.wires.delete(wire));
  }

  private authenticate(
    username: string | undefined,
    password: Buffer | undefined,
    done: (error: AuthenticateError | null, admitted: boolean) => void,
  ): void {
    if (this.gate.admits(username, password)) {
      done(null, true);
      return;
    }
    if (performance.now() - this.refusalLoggedAt >= REFUSAL_LOG_MS) {
      this.refusalLoggedAt = performance.now();
      // Without the name, where people also type their password.
      this.log.warn({}, 'The embedded broker refused a wrong user name or password; this is logged once a minute');
    }
    done(Object.assign(new Error('wrong user name or password'), { returnCode: BAD_CREDENTIALS }), false);
  }

  private admit(client: Client | null, message: Publication, done: (error?: Error) => void): void {
    if (message.topic.startsWith('$SYS/')) {
      done(new Error('$SYS/ topics are reserved'));
      return;
    }
    // A will may have no client any more.
    const lane = (client && this.lanes.get(client)) ?? new Lane(this.intake, true);
    const wire = client?.conn as Wire | undefined;
    lane.enter(message, (refusal) => {
      if (!isFull(lane)) wire?.brake('journal', false);
      if (isStandIn(message.payload)) this.withhold(message);
      done(refusal);
    });
    if (isFull(lane)) wire?.brake('journal', true);
    if (client) this.waitingClients.add(client);
  }

  /** aedes forwards whatever it acknowledges, so a stand-in goes to a topic that no wildcard matches, and empty. */
  private withhold(message: Publication): void {
    this.log.warn({ topic: message.topic }, `${tooLarge('A message')}, and reaches no subscriber`);
    Object.assign(message, { topic: '$contraflow/oversized', payload: Buffer.alloc(0), retain: false });
  }

  /**
   * aedes reads nothing more from a client, not even a ping, until each of its publishes has passed. Every `resume`
   * counts one of them off, so a client that waits on a full journal keeps its connection.
   */
  private nudge(): void {
    for (const client of this.waitingClients) {
      const lane = this.lanes.get(client);
      if (!lane || lane.waiting === 0 || client.closed) this.waitingClients.delete(client);
      else for (let left = lane.waiting; left > 0 && !isFull(lane); left--) (client as Resumable).resume();
    }
  }
}

type Resumable = Client & { resume(): void };

function isFull(lane: Lane): boolean {
  return lane.waiting >= MAX_WAITING || lane.waitingBytes >= MAX_WAITING_BYTES;
}
