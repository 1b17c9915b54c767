/** A real Kafka and real node processes, for the benchmarks of a cluster. */
import { type ChildProcess, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { packageFile } from '../../src/package-root.js';
import type { WorkflowStatus } from '../../src/runtime/handles.js';
import { clientPath, startKafka, tools } from '../../test/cluster/support/broker.js';
import { freePort } from './workbench.js';

const TOKEN = randomUUID();

export interface BenchKafka {
  /** A workflow's `cluster` block, with a new prefix each time. */
  cluster(): { brokers: string; prefix: string };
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
  const { address, stop } = given ? { address: given, stop: async () => {} } : await startKafka();
  return { cluster: () => ({ brokers: address, prefix: `bench-${randomUUID().slice(0, 8)}` }), stop };
}

export interface BenchNode {
  child: ChildProcess;
  status(): Promise<WorkflowStatus>;
  ingest(workflow: string, source: string, records: unknown[]): Promise<void>;
  stop(signal?: NodeJS.Signals): Promise<void>;
}

/** Starts the built `contraflow node` on the folder's workflow.json, and waits until it has joined. */
export async function startBenchNode(folder: string, name: string, flags: string[] = []): Promise<BenchNode> {
  const port = await freePort();
  const args = ['node', 'workflow.json', `--name=${name}`, `--port=${port}`, `--data-dir=data-${name}`, ...flags];
  const env = { CONTRAFLOW_LOG_LEVEL: 'error', ...process.env, NODE_PATH: clientPath, CONTRAFLOW_TOKEN: TOKEN };
  const child = spawn(process.execPath, [packageFile('dist', 'cli.js'), ...args], {
    cwd: folder,
    env,
    stdio: 'inherit',
  });
  process.once('exit', () => child.kill('SIGKILL'));
  const request = async (path: string, body?: unknown): Promise<unknown> => {
    const init = { method: body ? 'POST' : 'GET', body: body ? JSON.stringify(body) : undefined };
    const answer = await fetch(`http://127.0.0.1:${port}${path}`, {
      ...init,
      headers: { authorization: `Bearer ${TOKEN}` },
    });
    if (!answer.ok) throw new Error(`${path} answered ${answer.status}: ${await answer.text()}`);
    return answer.json();
  };
  const node: BenchNode = {
    child,
    status: async () => ((await request('/api/v1/status')) as { workflows: WorkflowStatus[] }).workflows[0],
    ingest: async (workflow, source, records) => void (await request(`/ingest/${workflow}/${source}`, records)),
    async stop(signal = 'SIGTERM') {
      if (child.kill(signal)) await once(child, 'exit');
    },
  };
  await untilStatus(node, () => true, `the node ${name}`);
  return node;
}

export async function untilStatus(
  node: BenchNode,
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
