/** A real Kafka, for the benchmarks of a cluster. */
import { randomUUID } from 'node:crypto';
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { WorkflowStatus } from '../../src/runtime/public/handles.js';
import { clientPath, startKafka, tools } from '../../test/cluster/support/broker.js';
import type { Served } from './process.js';

export interface BenchKafka {
  /** A workflow's `cluster` block, with a new prefix each time. */
  cluster(): { brokers: string; prefix: string };
  /** Left out for one that was given. */
  pid?: number;
  stop(): Promise<void>;
}

/** The Kafka that KAFKA_BROKERS names, or else a new one. If neither can be had, the benchmark ends with a note. */
export async function kafkaOrSkip(): Promise<BenchKafka> {
  const given = process.env.KAFKA_BROKERS;
  const hasClient = existsSync(join(clientPath, 'node-rdkafka'));
  if (!hasClient || !(given || readdirSync(tools).some((name) => name.startsWith('kafka-')))) {
    console.log('  skipped: Kafka or its client is not installed; scripts/install-kafka.sh fetches both');
    process.exit(0);
  }
  process.env.NODE_PATH = clientPath;
  const { address, pid, stop } = given ? { address: given, pid: undefined, stop: async () => {} } : await startKafka();
  return { cluster: () => ({ brokers: address, prefix: `bench-${randomUUID().slice(0, 8)}` }), pid, stop };
}

export async function untilStatus(
  node: Served,
  holds: (status: WorkflowStatus) => boolean,
  what: string,
): Promise<WorkflowStatus> {
  for (const deadline = performance.now() + 90_000; performance.now() < deadline; await sleep(100)) {
    const status = await node.status().catch(() => undefined);
    if (status && holds(status)) return status;
    if (node.child.exitCode !== null) break;
  }
  throw new Error(`Gave up waiting for ${what}`);
}
