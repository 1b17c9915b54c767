/** Source text of small services, and of a workflow around one. */

export const counter = (version: number | string, extra = '', step = 'identity') => `
import { defineService, keyedScan, mapAsync } from 'contraflow';
import { identity, map } from 'rxjs';

export default defineService({
  version: '${version}',
  key: (fix) => fix.vehicle,
  pipeline: (fixes$) =>
    fixes$.pipe(
      keyedScan('total', (total, fix) => ({ ...fix, n: total.n + 1 }), () => ({ n: 0 })),
      ${step},
      map((total) => ({ ...total, version: '${version}' })),
    ),
  ${extra}
});
`;

export const oneService = (source = '{ type: http }', service = '') => `
sources:
  in: ${source}
services:
  count: { from: [in], module: ./count.ts${service} }
sinks:
  out: { from: [count], type: file, path: out.ndjson }
`;
