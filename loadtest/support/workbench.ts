import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Runtime, startRuntime } from '../../src/app/runtime.js';

/** A folder that holds the given files and is removed when the process exits. */
export function workbench(files: Record<string, string>): string {
  const folder = mkdtempSync(join(tmpdir(), 'contraflow-bench-'));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
  for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), content);
  return folder;
}

/** Starts the folder's workflow.json in this process. */
export function start(folder: string, workers: number): Promise<Runtime> {
  return startRuntime({ workflows: [join(folder, 'workflow.json')], dataDir: join(folder, 'data'), workers });
}

/** What a file sink wrote to the folder's out.ndjson. */
export function readOutput<T>(folder: string): T[] {
  const lines = readFileSync(join(folder, 'out.ndjson'), 'utf8').split('\n').slice(0, -1);
  return lines.map((line) => JSON.parse(line));
}

export async function until(check: () => boolean, what: string): Promise<void> {
  const deadline = performance.now() + 60_000;
  while (!check()) {
    if (performance.now() > deadline) throw new Error(`Gave up waiting for ${what}`);
    await sleep(20);
  }
}

export async function freePort(): Promise<number> {
  const server = createServer();
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  const { port } = server.address() as AddressInfo;
  await new Promise((resolve) => server.close(resolve));
  return port;
}
