import { join } from 'node:path';
import { expect } from 'vitest';
import { parseLines, type Run } from '../support/cli.js';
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

/** A stateless service. `body` is an expression of `record` and `params`. */
export const mapper = (body: string, imports = '') => `import { defineService } from 'contraflow';
import { map } from 'rxjs';
${imports}
export default defineService({ pipeline: (in$, { params }) => in$.pipe(map((record) => (${body}))) });
`;

/** Sends one record through the project's workflow, and gives what its sink prints next. */
export async function send(run: Run, record: object = { vehicle: 'a' }) {
  const before = parseLines(run.output.stdout).length;
  await run.ingest('fleet', 'vehicles', [record]);
  return run.waitFor(() => parseLines(run.output.stdout)[before]);
}

/** The stdout of a command that must succeed. */
export async function succeeds(run: Run, ...args: string[]) {
  const { code, stdout, stderr } = await run.cli(args);
  expect(code, stderr).toBe(0);
  return stdout;
}

/** The stderr of a command that must fail. */
export async function fails(run: Run, ...args: string[]) {
  const { code, stdout, stderr } = await run.cli(args);
  expect(code, stdout).toBe(1);
  expect(stderr).not.toMatch(/^\s+at /m);
  return stderr;
}
