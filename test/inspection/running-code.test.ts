import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';

const module = (limit: number, key: string, password: string) => `import { defineService } from 'contraflow';
import { filter } from 'rxjs';
// Only the fast ones.
const apiKey: string = '${key}';
const sent = { 'x-api-key': '${key}', accept: 'text/csv', pem: \`-----BEGIN PRIVATE KEY-----${key}-----END\` };
const depot = "https://van:${password}@depot.example/x";
export default defineService({
  version: '1',
  pipeline: (fixes$) => fixes$.pipe(filter((fix) => fix.speed > ${limit} && fix.kind === 'bus' && apiKey !== depot + sent)),
});
`;

test('shows what runs, not what the file has become, and no secret', async () => {
  vi.stubEnv('DEPOT', 'northern-yard');
  onTestFinished(() => void vi.unstubAllEnvs());
  const folder = scratch({
    'fast.ts': module(30, 'written-into-the-code', 'in-an-address'),
    'workflow.yaml': `sources: { in: { type: http } }
services:
  fast:
    from: in
    module: fast.ts
    params: { limit: 80, unit: km/h, password: abc, secret: 917, depot: "\${DEPOT}", db: { host: db1, token: t0ps3cret } }
  yard: { sql: "SELECT vehicle FROM \\"in\\" WHERE token = 'typed-into-the-query' AND kind = 'bus'" }`,
  });
  const { workflow } = await start(folder);
  expect(await workflow.code('fast')).toEqual({
    version: '1',
    file: join(folder, 'fast.ts'),
    source: { text: module(30, '***', '***'), compiled: false },
    params: {
      limit: 80,
      unit: 'km/h',
      password: '***',
      secret: '***',
      depot: '***',
      db: { host: 'db1', token: '***' },
    },
  });
  expect((await workflow.code('yard')).sql).toBe(`SELECT vehicle FROM "in" WHERE token = '***' AND kind = 'bus'`);

  writeFileSync(join(folder, 'fast.ts'), module(99, '', ''));
  await workflow.deploy('fast', undefined, { params: { apiToken: 'given-by-a-change' }, trial: false });
  const code = await workflow.code('fast');
  expect(code).toMatchObject({
    previous: '1',
    source: { text: expect.stringContaining('speed > 30'), compiled: true },
  });
  expect(JSON.stringify(code)).not.toMatch(/written-into|in-an-address|given-by/);
});
