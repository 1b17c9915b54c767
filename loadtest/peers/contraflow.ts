/** `contraflow run` with its defaults: each fix is synced to the journal before it is acknowledged. */
import { resolve } from 'node:path';
import { packageFile } from '../../src/package-root.js';
import { serve } from '../support/process.js';
import { workbench } from '../support/workbench.js';
import { jobs } from './jobs.js';
import type { Engine } from './rig.js';

export interface Shape {
  /** As many workers and replicas. Left out: the scheduler decides. */
  workers?: number;
  /** Copies of the service, side by side. */
  copies?: number;
}

/** With BENCH_PROFILE=FOLDER, each thread leaves a CPU profile there. */
function profilerArgs(): string[] {
  const folder = process.env.BENCH_PROFILE;
  if (!folder) return [];
  const preload = packageFile('loadtest', 'peers', 'profile-threads.cjs');
  return ['--cpu-prof', `--cpu-prof-dir=${resolve(folder)}`, '--require', preload];
}

export function contraflow({ workers, copies = 1 }: Shape = {}): Engine {
  const names = Array.from({ length: copies }, (_, copy) => `job-${copy}`);
  const service = { from: 'in', module: './job.ts', replicas: workers };
  return {
    name: 'contraflow',
    async start(job, port) {
      const url = `mqtt://127.0.0.1:${port}`;
      const workflow = {
        name: job,
        // Like the peers, it closes a window at the first later fix, and not while it waits for its next turn.
        sources: { in: { type: 'mqtt', url, topic: 'fleet/+', time: 'time', lateness: 0, idleTimeout: '1h' } },
        services: Object.fromEntries(names.map((name) => [name, service])),
        sinks: { out: { from: names, type: 'mqtt', url, topic: 'results' } },
      };
      const folder = workbench({ 'workflow.json': JSON.stringify(workflow), 'job.ts': jobs[job].service });
      return (await serve('run', folder, 'data', workers ? [`--workers=${workers}`] : [], profilerArgs())).child;
    },
  };
}
