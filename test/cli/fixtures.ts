import { join } from 'node:path';
import { scratch } from '../support/scratch.js';

export const counter = (version: number) => `import { defineService, keyedScan } from 'contraflow';
import { map } from 'rxjs';

export default defineService({
  version: '${version}',
  key: (fix) => fix.vehicle,
  pipeline: (fixes$, { params }) => fixes$.pipe(
    keyedScan('total', (total, fix) => ({ vehicle: fix.vehicle, n: total.n + 1 }), () => ({ n: 0 })),
    map((total) => ({ ...total, version: ${version}, ...params })),
  ),
});
`;

/** A folder with a workflow that counts each vehicle's records from `source` to stdout. */
export function project(source = '{ type: http }', files: Record<string, string> = {}) {
  const cwd = scratch({
    'fleet.yaml': `name: fleet
sources:
  vehicles: ${source}
services:
  counter: { from: [vehicles], module: ./counter.ts }
sinks:
  out: { from: [counter], type: stdout }
`,
    'counter.ts': counter(1),
    ...files,
  });
  return { cwd, workflow: join(cwd, 'fleet.yaml') };
}
