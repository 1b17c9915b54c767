/** `contraflow run` with its defaults: each fix is synced to the journal before it is acknowledged. */
import { serve } from '../support/process.js';
import { workbench } from '../support/workbench.js';
import { jobs } from './jobs.js';
import type { Engine } from './rig.js';

export interface Shape {
  /** As many workers and replicas. Left out: the scheduler decides. */
  workers?: number;
  /** Copies of the service, side by side. */
  copies?: number;
  /** Left out: the default. */
  latency?: string;
  /** Left out: MQTT 5. With 3.1.1, the broker's own window holds. */
  version?: string;
}

export function contraflow({ workers, copies = 1, latency, version }: Shape = {}): Engine {
  const names = Array.from({ length: copies }, (_, copy) => `job-${copy}`);
  const service = { from: 'in', module: './job.ts', replicas: workers };
  return {
    name: ['contraflow', latency, version].filter(Boolean).join('-'),
    async start(job, port) {
      const url = `mqtt://127.0.0.1:${port}`;
      const workflow = {
        name: job,
        latency,
        // Like the peers, it closes a window at the first later fix, and not while it waits for its next turn.
        sources: { in: { type: 'mqtt', url, version, topic: 'fleet/+', time: 'time', lateness: 0, idleTimeout: '1h' } },
        services: Object.fromEntries(names.map((name) => [name, service])),
        sinks: { out: { from: names, type: 'mqtt', url, topic: 'results' } },
      };
      const folder = workbench({ 'workflow.json': JSON.stringify(workflow), 'job.ts': jobs[job].service });
      return (await serve('run', folder, 'data', workers ? [`--workers=${workers}`] : [])).child;
    },
  };
}
