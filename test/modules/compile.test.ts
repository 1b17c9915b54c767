import { realpathSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as rxjs from 'rxjs';
import { expect, test } from 'vitest';
import { defineService } from '../../src/operators/service.js';
import { compileService } from '../../src/runtime/modules/compile.js';
import { evaluateBundle } from '../../src/runtime/modules/evaluate.js';
import { locateError } from '../../src/runtime/modules/locate.js';
import { scratch } from '../support/scratch.js';

const provided = { contraflow: { defineService }, rxjs, 'rxjs/operators': rxjs };
const write = (source, others = {}) => join(realpathSync(scratch({ 's.ts': source, ...others })), 's.ts');
const run = (bundle) => rxjs.lastValueFrom(evaluateBundle(bundle, provided).pipeline(rxjs.of(2), { params: {} }));

test('a module bundles its imports, finds the files beside them, and compiles alike when run concurrently', async () => {
  const file = write(
    `import { defineService } from 'contraflow';
import { map } from 'rxjs/operators';
import { factor } from './a b#/factor.js';
export default defineService({ pipeline: (n$) => n$.pipe(map((n: number) => n * factor)) });`,
    {
      'a b#/factor.ts': `import { readFileSync } from 'node:fs';
export const factor = Number(readFileSync(new URL('n', import.meta.url))) + Number(readFileSync(__dirname + '/n'));`,
      'a b#/n': '7',
    },
  );
  const [first, second] = await Promise.all([compileService({ module: file }), compileService({ module: file })]);
  expect(second).toEqual(first);
  expect(await compileService({ module: file })).toEqual(first);
  expect(first.warnings).toEqual([]);
  expect(await run(first)).toBe(28);
});

test.each([
  ['\nconst ä = ;', /s\.ts:2:11: Unexpected/],
  ['\nawait 1; export default {};', /s\.ts:2:1: .*top level/],
  ["import { map } from 'rxsj'; map();", /s\.ts:1:21: cannot find "rxsj"\n.*"rxjs"/],
  ['export default { pipeline() {}, broadcast: { a: { seed() {}, reduce() {} } } };', /^[^\n]*needs a "key"$/],
  ['export const service = {};', /no default export/],
  ['export default () => 1;', /is a function, not a service/],
  ['export default {\n  pipeline: 1,\n};', /s\.ts:2:3: .*"pipeline" must be a function/],
  ['export default {\n  pipeline: (x) => x,\n  verison: 2,\n};', /s\.ts:3:3: .*\n.*"version"/],
  ["\n\nthrow new Error('boom');", /s\.ts:3:7: .*boom/],
])('%j is refused at its line', async (source, message) => {
  const error = await compileService({ module: write(source) })
    .then((bundle) => evaluateBundle(bundle, provided))
    .catch((thrown) => thrown);
  expect(error).toMatchObject({ code: 'MODULE_INVALID', message: expect.stringMatching(message) });
});

test('a missing file or built-in is refused', async () => {
  await expect(compileService({ module: write('').replace(/ts$/, 'js') })).rejects.toThrow('Did you mean "s.ts"?');
  await expect(compileService({ use: '../errors' })).rejects.toThrow('no built-in service');
});

test("an error is traced to the user's line, in its own version only", async () => {
  const source = "import fail from 'dep';\nexport default { pipeline: () => fail() };";
  const file = write(source, { 'node_modules/dep/index.js': "module.exports = () => { throw new Error('x'); };" });
  const first = await compileService({ module: file });
  writeFileSync(file, `\n\n${source}`);
  const second = await compileService({ module: file });
  const [older, newer] = await Promise.all(
    [first, second].map((bundle) => (async () => run(bundle))().catch((e) => e)),
  );
  expect(locateError(older, first)).toMatchObject({ file, line: 2 });
  expect(locateError(newer, second)).toMatchObject({ file, line: 4 });
  expect(locateError(older, second)).toBeUndefined();
  expect(locateError('text', first)).toBeUndefined();
});
