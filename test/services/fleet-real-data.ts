import { realData } from '../support/real-data.js';
import { readLines, runToEnd } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';

export const ANALYTICS = ['trips', 'harsh-driving', 'speeding', 'idling', 'geofence', 'silent-vehicle'];

/** Runs a file through all seven services on the real runtime. */
export async function runFleet(file: string, source: object, params: Record<string, object> = {}) {
  const folder = scratch({
    'workflow.yaml': JSON.stringify({
      sources: { in: { type: 'file', path: realData(file), ...source } },
      services: {
        cleaning: { from: ['in'], use: 'cleaning' },
        ...Object.fromEntries(ANALYTICS.map((use) => [use, { from: ['cleaning'], use, params: params[use] }])),
      },
      sinks: {
        fixes: { from: ['cleaning'], type: 'file', path: 'fixes.ndjson' },
        events: { from: ANALYTICS, type: 'file', path: 'events.ndjson' },
      },
    }),
  });
  const status = await runToEnd(folder, { workers: 1 });
  const events = readLines(folder, 'events.ndjson');
  return {
    source: status.sources[0],
    services: Object.fromEntries(status.services.map((service) => [service.name, service])),
    fixes: readLines(folder, 'fixes.ndjson'),
    events,
    ofType: (type: string) => events.filter((event) => event.type === type),
  };
}
