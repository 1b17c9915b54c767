/** There is one embedded broker for each address in a process. It runs while anyone holds a lease. */
import { isDeepStrictEqual } from 'node:util';
import { ContraflowError } from '../base/errors.js';
import type { ConnectorContext } from '../connector/connector.js';
import { BrokerGate } from './broker-gate.js';
import { EmbeddedBroker } from './embedded-broker.js';

export interface BrokerLease {
  broker: EmbeddedBroker;
  /** If it rejects, the lease is already released. */
  ready: Promise<void>;
  release(): Promise<void>;
}

interface Holder {
  workflow: string;
  gate: BrokerGate;
}

const shared = new Map<string, { broker: EmbeddedBroker; ready: Promise<void>; holders: Set<Holder> }>();
let closing: Promise<unknown> = Promise.resolve();

/** The newest lease sets the users and TLS, which is how a live change reaches a broker that stays up. */
export function leaseEmbeddedBroker(context: ConnectorContext): BrokerLease {
  const { workflow, broker: spec, dataDir, currentSpec, log } = context;
  const address = `${spec.host}:${spec.port}`;
  const holder = { workflow, gate: new BrokerGate(spec) };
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
