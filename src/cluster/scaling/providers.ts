/**
 * What starts and stops the nodes of one site. Only the leading node calls it, and the lead may pass to another node
 * between any two calls, so a provider must not need to remember them. Every node opens it as it starts. A call that
 * rejects is logged; if it was to add a node, that node is given up on and counted against the site.
 */

import { type ChildProcess, fork, spawn } from 'node:child_process';
import { once } from 'node:events';
import { rm } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { dirname, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { packageFile } from '../../base/machine.js';
import type { Logger } from '../../telemetry/logger.js';
import type { CommandProviderSpec, ProcessProviderSpec, ProviderSpec } from '../../workflow/spec.js';

/** It makes each node under the name that it is given. Calls for different nodes may overlap. */
export interface NamingProvider {
  /** Resolves once the node is asked for. The node is up when its heartbeat is heard. */
  start(name: string): Promise<void>;
  /** After `start` has settled: once the node has drained and left, or was given up on. It may be gone already. */
  stop(name: string): Promise<void>;
  /** Last, when this node stops. */
  close?(): Promise<void>;
}

/** It is told how many nodes to have. It names them itself, and picks which to stop, with a signal that drains them. */
export interface CountingProvider {
  /** When a node takes the lead, and then whenever the count changes. Calls never overlap; one that fails is repeated. */
  scaleTo(count: number): Promise<void>;
  /** Whether a node of this site that is heard is one of those that it counts. */
  owns(name: string): boolean;
  /** Last, when this node stops. It leaves the nodes running. */
  close?(): Promise<void>;
}

export type Provider = (NamingProvider | CountingProvider) & { readonly spec: ProviderSpec };

export interface ProviderContext {
  site: string;
  /** The absolute path of this node's own workflow file. A provider's relative paths start from its folder. */
  workflowFile: string;
  dataDir: string;
  log: Logger;
}

const DRAIN_MS = 45_000;

/**
 * Runs nodes as child processes of this one. Each drains and ends when its channel to the parent closes, which also
 * happens when the parent is killed.
 */
export class ProcessProvider implements NamingProvider {
  private readonly children = new Map<string, { child: ChildProcess; ended: Promise<unknown> }>();

  constructor(
    readonly spec: ProcessProviderSpec,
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

/** What a command leaves in the background may keep its output open for good. */
const LAST_OUTPUT_MS = 200;
const QUOTED_LENGTH = 300;

/**
 * Starts and stops nodes with the user's shell commands. The node's name and site go in the environment, so they are
 * never read as shell code.
 */
export class CommandProvider implements NamingProvider {
  private readonly running = new Set<ChildProcess>();

  constructor(
    readonly spec: CommandProviderSpec,
    private readonly context: ProviderContext,
  ) {}

  start(name: string): Promise<void> {
    return this.run('start', name);
  }

  stop(name: string): Promise<void> {
    return this.run('stop', name);
  }

  /** The next leader finishes what is cut short here. */
  async close(): Promise<void> {
    for (const child of this.running) killGroup(child);
  }

  private async run(command: 'start' | 'stop', name: string): Promise<void> {
    const { site, workflowFile, log } = this.context;
    const { slots, timeout } = this.spec;
    const env = { ...process.env, NODE_NAME: name, NODE_SITE: site, NODE_SLOTS: String(slots) };
    const child = spawn(this.spec[command], {
      shell: true,
      cwd: dirname(workflowFile),
      env,
      detached: true,
      stdio: ['ignore', 'pipe', 'pipe'],
    });
    let lastLine = '';
    for (const input of [child.stdout, child.stderr]) {
      (input as Socket).unref();
      createInterface({ input }).on('line', (line) => {
        if (line.trim()) lastLine = `: ${line.trim().slice(0, QUOTED_LENGTH)}`;
        log.info({ name, command, line }, "Output of a provider's command");
      });
    }
    const closed = new Promise((done) => child.once('close', done));
    let timedOut = false;
    const late = setTimeout(() => {
      timedOut = true;
      killGroup(child);
    }, timeout);
    this.running.add(child);
    const [code, signal] = await once(child, 'exit').finally(() => {
      clearTimeout(late);
      this.running.delete(child);
    });
    if (code === 0) return;
    await Promise.race([closed, sleep(LAST_OUTPUT_MS)]);
    const how = timedOut ? `did not return within ${timeout / 1000} s` : `ended with ${signal ?? `code ${code}`}`;
    throw new Error(`the ${command} command ${how}${lastLine}`);
  }
}

function killGroup(child: ChildProcess): void {
  try {
    process.kill(-(child.pid as number), 'SIGKILL');
  } catch {
    child.kill('SIGKILL');
  }
}
