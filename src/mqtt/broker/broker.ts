/**
 * The embedded broker: its port and its connections. What a client publishes goes through an `InboundQueue` into the journals
 * of the sources that want it. Only then is it acknowledged, and given to the `Router` for subscribers.
 */

import { once } from 'node:events';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { ContraflowError, messageOf } from '../../base/errors.js';
import { inMib, MAX_CONNECTIONS_BYTES } from '../../base/limits.js';
import { sharedInterval } from '../../base/waiting.js';
import type { ConnectorContext } from '../../connector/define.js';
import { toFileName } from '../../storage/layout.js';
import type { Logger } from '../../telemetry/logger.js';
import { BrokerClient, type ClientHost } from './client.js';
import { BrokerGate, ClientLog } from './gate.js';
import { InboundQueue } from './inbound.js';
import { Intake, whenNotHeld } from './intake.js';
import { ClientFault, REASON } from './packets.js';
import { Router } from './router.js';
import type { Session } from './session.js';

/** Finds the dead connections of clients that ask for no keepalive. */
const TCP_KEEPALIVE_MS = 300_000;

export class EmbeddedBroker implements ClientHost {
  readonly intake = new Intake();
  readonly router: Router;
  readonly log: ClientLog;
  /** Resolves once the sources that start along with the broker are attached. */
  readonly started = new Promise<void>((resolve) => whenNotHeld(resolve));
  private readonly clients = new Set<BrokerClient>();
  private readonly server = createServer(
    { noDelay: true, keepAlive: true, keepAliveInitialDelay: TCP_KEEPALIVE_MS },
    (socket) => this.clients.add(new BrokerClient(this.gate.secure(socket), this)),
  );
  private stopSeconds: (() => void) | undefined;

  constructor(
    public gate: BrokerGate,
    private readonly logger: Logger,
  ) {
    this.log = new ClientLog(logger);
    this.router = new Router(gate, this.log);
  }

  get busy(): boolean {
    return this.intake.full;
  }

  async listen(dataDir: string | undefined): Promise<void> {
    const { host, port } = this.gate.spec;
    if (dataDir) await this.router.keepIn(join(dataDir, 'brokers', toFileName(`${host}:${port}`)), this.logger);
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
    this.server.on('error', (error) => this.logger.warn({}, `The embedded broker cannot accept: ${messageOf(error)}`));
    this.stopSeconds = sharedInterval(1000, () => this.passSecond());
    this.logger.info({ host, port }, 'The embedded broker is listening');
  }

  /** A client stays connected unless TLS or its password has changed, or it loses a subscription. */
  guardWith(gate: BrokerGate): void {
    const before = this.gate;
    this.gate = gate;
    if (isDeepStrictEqual(gate.spec, before.spec)) return;
    const sameTls = isDeepStrictEqual(gate.spec.tls, before.spec.tls);
    for (const client of this.clients) {
      if (!sameTls) client.close(REASON.shuttingDown);
      else if (client.session && !gate.samePassword(client.session.user, before)) client.close(REASON.notAuthorized);
    }
    this.router.guardWith(gate);
  }

  inboundQueueFor({ facts }: Session): InboundQueue {
    const permits = (topic: string): boolean => {
      const refusal = this.gate.publishRefusal(facts.user, topic, this.intake);
      if (refusal) this.log.warn(facts, `The embedded broker refused a message on "${topic}": ${refusal}`);
      return !refusal;
    };
    return new InboundQueue(this.intake, { permits, isAwaited: (topic) => this.router.sessions.wants(topic) });
  }

  closed(client: BrokerClient): void {
    this.clients.delete(client);
  }

  async close(): Promise<void> {
    this.stopSeconds?.();
    this.server.close();
    const stored = this.router.close();
    for (const client of this.clients) client.close(REASON.shuttingDown);
    await stored;
  }

  private passSecond(): void {
    let bytes = 0;
    for (const client of this.clients) {
      client.passSecond();
      bytes += client.size;
    }
    if (bytes > MAX_CONNECTIONS_BYTES) this.shed(bytes - MAX_CONNECTIONS_BYTES);
    this.router.passSecond();
  }

  private shed(bytes: number): void {
    const cause = `connections hold more than the limit of ${inMib(MAX_CONNECTIONS_BYTES)}, and this one the most`;
    let left = bytes;
    for (const client of [...this.clients].sort((a, b) => b.size - a.size)) {
      if (left <= 0) return;
      left -= client.size;
      client.refuse(new ClientFault(REASON.quotaExceeded, cause));
    }
  }
}

/** There is one embedded broker for each address in a process. It runs while anyone holds a lease. */
export interface BrokerLease {
  broker: EmbeddedBroker;
  /** If it rejects, the lease is already released. */
  ready: Promise<void>;
  release(): Promise<void>;
}

interface Holder {
  workflow: string;
  gate: BrokerGate;
  makeWay?(): void;
}

const shared = new Map<string, { broker: EmbeddedBroker; ready: Promise<void>; holders: Set<Holder> }>();
let closing: Promise<unknown> = Promise.resolve();

/**
 * The newest lease sets the users and TLS, which is how a live change reaches a broker that stays up. `makeWay` is
 * called before each later lease, so that a holder which no change restarts can free an address that was given up.
 */
export function leaseEmbeddedBroker(context: ConnectorContext, makeWay?: () => void): BrokerLease {
  for (const { holders } of [...shared.values()]) for (const other of [...holders]) other.makeWay?.();
  const { workflow, broker: spec, dataDir, currentSpec, log } = context;
  const address = `${spec.host}:${spec.port}`;
  const holder = { workflow, gate: new BrokerGate(spec), makeWay };
  const broker = shared.get(address)?.broker ?? new EmbeddedBroker(holder.gate, log);
  const entry = shared.get(address) ?? {
    broker,
    ready: closing.then(() => broker.listen(dataDir)),
    holders: new Set(),
  };
  for (const other of entry.holders) checkAgreement(address, holder, other);
  shared.set(address, entry);
  entry.holders.add(holder);
  if (currentSpec) broker.intake.follow(workflow, currentSpec);
  broker.guardWith(holder.gate);
  const release = async (): Promise<void> => {
    if (!entry.holders.delete(holder) || entry.holders.size > 0) return;
    shared.delete(address);
    closing = Promise.allSettled([closing, entry.ready]).then(() => broker.close());
    await closing;
  };
  const ready = entry.ready.catch(async (error) => {
    await release();
    throw error;
  });
  return { broker, ready, release };
}

function checkAgreement(address: string, one: Holder, other: Holder): void {
  const rules = ({ gate: { spec } }: Holder): unknown => [spec.users, spec.tls];
  if (one.workflow === other.workflow || isDeepStrictEqual(rules(one), rules(other))) return;
  throw new ContraflowError('LISTEN_FAILED', {
    message: `The workflows "${other.workflow}" and "${one.workflow}" share the broker at ${address}, but differ in its users or tls.`,
    hint: 'Give both the same `broker` and restart, or give each its own port.',
  });
}
