import { randomUUID } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, inject, onTestFinished } from 'vitest';
import { type Run, startRun } from '../../support/cli.js';
import { scratch, until } from '../../support/scratch.js';
import { clientPath } from './broker.js';

export const rdkafka = () => createRequire(join(clientPath, 'index.js'))('node-rdkafka');

/** A folder with the files and a workflow.json whose cluster block has a prefix of its own. */
export function clusterProject(
  workflow: { cluster?: object; [key: string]: unknown },
  files: Record<string, string> = {},
) {
  const prefix = `test-${randomUUID().slice(0, 8)}`;
  const brokers = [inject('kafka')];
  const text = (content: typeof workflow) =>
    JSON.stringify({ name: 'fleet', ...content, cluster: { brokers, prefix, ...content.cluster } }).replaceAll(
      '$PREFIX',
      prefix,
    );
  const folder = scratch({ ...files, 'workflow.json': text(workflow) });
  const nodes: Run[] = [];
  const start = async (name: string, args: string[] = [], env = {}) => {
    const node = await startRun([join(folder, 'workflow.json')], {
      command: 'node',
      dataDir: `data-${name}`,
      args: ['--name', name, '--workers', '1', ...args],
      env: { NODE_PATH: clientPath, ...env },
      ready: false,
    });
    onTestFinished(({ task }) => {
      if (task.result?.state === 'fail') console.error(`--- ${name}\n${node.output.stderr.slice(-6000)}`);
    });
    nodes.push(node);
    return node;
  };
  const write = (name: string, content: typeof workflow) => writeFileSync(join(folder, name), text(content));
  return { write, folder, prefix, brokers: { brokers, ...workflow.cluster }.brokers.join(','), start, nodes };
}

export const statusOf = async (node: Run) => (await node.status()).workflows[0];

/** Runs a command that must succeed, and gives its JSON. */
export async function succeeds(node: Run, ...args: string[]) {
  const { stdout, stderr, code } = await node.cli([...args, '--json']);
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

/** Waits until there are so many nodes, each with a task, and every source is subscribed. */
export function balanced(node: Run, count: number) {
  return node.waitFor(async () => {
    const status = await statusOf(node);
    const busy = status.nodes?.filter(({ tasks }) => tasks.length > 0).length;
    return status.nodes?.length === count && busy === count && status.ready && status.state === 'running'
      ? status
      : undefined;
  });
}

export interface Read {
  partition: number;
  offset: number;
  key: string | undefined;
  id: string | undefined;
  value: ReturnType<typeof JSON.parse>;
}

/** A reader of its own, at read_committed. The list fills as records come, and the test's end closes it. */
export async function readTopic(
  brokers: string,
  topic: string,
  parse: (text: string) => unknown = JSON.parse,
): Promise<Read[]> {
  const settings = {
    'bootstrap.servers': brokers,
    'group.id': 'audit',
    'isolation.level': 'read_committed',
    log_level: 0,
  };
  const consumer = new (rdkafka().KafkaConsumer)(
    { ...settings, 'enable.auto.commit': false, 'reconnect.backoff.max.ms': 500 },
    {},
  );
  consumer.setDefaultConsumeTimeout(0);
  const call = (method: string, ...args: unknown[]) => promisify(consumer[method].bind(consumer))(...args);
  await call('connect', {});
  const { partitions } = await until(async () =>
    (await call('getMetadata', { allTopics: true })).topics.find(({ name }: { name: string }) => name === topic),
  );
  consumer.assign(partitions.map(({ id }: { id: number }) => ({ topic, partition: id, offset: 0 })));
  const records: Read[] = [];
  let closed = false;
  const reading = (async () => {
    while (!closed) {
      for (const { partition, offset, key, value, headers } of await call('consume', 100_000).catch(() => [])) {
        const id = headers?.[0]?.['contraflow-id']?.toString();
        records.push({ partition, offset, key: key?.toString(), id, value: parse(String(value)) });
      }
      await new Promise((resolve) => setTimeout(resolve, 50));
    }
    await call('disconnect');
  })();
  onTestFinished(() => {
    closed = true;
    return reading;
  });
  return records;
}
