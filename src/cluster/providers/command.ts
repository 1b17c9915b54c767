/**
 * Starts and stops nodes with the user's shell commands. The node's name and site go in the environment, so they are
 * never read as shell code.
 */

import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Socket } from 'node:net';
import { dirname } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import type { CommandProviderSpec } from '../../workflow/spec.js';
import type { NamingProvider, ProviderContext } from './provider.js';

/** What a command leaves in the background may keep its output open for good. */
const LAST_OUTPUT_MS = 200;
const QUOTED_LENGTH = 300;

export class CommandProvider implements NamingProvider {
  private readonly running = new Set<ChildProcess>();

  constructor(
    private readonly spec: CommandProviderSpec,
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
