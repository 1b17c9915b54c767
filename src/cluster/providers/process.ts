/**
 * Runs nodes as child processes of this one. Each drains and ends when its channel to the parent closes, which also
 * happens when the parent is killed.
 */

import { type ChildProcess, fork } from 'node:child_process';
import { rm } from 'node:fs/promises';
import { resolve } from 'node:path';
import { packageFile } from '../../base/machine.js';
import type { ProcessProviderSpec } from '../../workflow/spec.js';
import type { NamingProvider, ProviderContext } from './provider.js';

const DRAIN_MS = 45_000;

export class ProcessProvider implements NamingProvider {
  private readonly children = new Map<string, { child: ChildProcess; ended: Promise<unknown> }>();

  constructor(
    private readonly spec: ProcessProviderSpec,
    private readonly context: ProviderContext,
  ) {}

  /** It waits for the child's word, so that one that ends at once is given up on at once. */
  start(name: string): Promise<void> {
    const { slots, workers, timeout } = this.spec;
    const { site, workflowFile, dataDir } = this.context;
    const folder = resolve(dataDir, 'nodes', name);
    const flags = Object.entries({ name, site, slots, workers, port: 0, 'data-dir': folder });
    const args = ['node', workflowFile, ...flags.map(([flag, value]) => `--${flag}=${value}`)];
    const child = fork(packageFile('dist', 'cli.js'), args, {
      execArgv: [],
      stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
    });
    const exited = new Promise<string>((done) => {
      child.on('error', ({ message }) => done(message));
      child.once('exit', (code, signal) => done(`its process ended with ${signal ?? `code ${code}`}`));
    });
    const ended = exited
      .then(() => rm(folder, { recursive: true, force: true }))
      .catch(() => {})
      .finally(() => this.children.delete(name));
    this.children.set(name, { child, ended });
    const late = setTimeout(() => child.kill('SIGKILL'), timeout);
    return new Promise<void>((joined, failed) => {
      child.once('message', () => joined());
      void exited.then((why) => failed(new Error(child.killed ? `it did not join within ${timeout / 1000} s` : why)));
    }).finally(() => clearTimeout(late));
  }

  /** The child of an earlier leader has ended by itself, and its own parent clears up. */
  async stop(name: string): Promise<void> {
    const { child, ended } = this.children.get(name) ?? {};
    if (!child) return;
    if (child.connected) child.disconnect();
    const late = setTimeout(() => child.kill('SIGKILL'), DRAIN_MS);
    await ended;
    clearTimeout(late);
  }

  async close(): Promise<void> {
    await Promise.all([...this.children.keys()].map((name) => this.stop(name)));
  }
}
