import { join } from 'node:path';
import { expect, test } from 'vitest';
import { compileService } from '../../src/runtime/modules/compile.js';
import { inspectService, loadModule } from '../../src/runtime/modules/module-cache.js';
import { scratch } from '../support/scratch.js';

const compiled = (imports: string, project: string) => {
  const source = `${imports};\nexport default { pipeline: (x$) => x$.pipe(mergeMap(${project})) };`;
  return compileService({ module: join(scratch({ 'rx.ts': source, 'all.ts': "export * from 'rxjs';" }), 'rx.ts') });
};
const NAMED = "import { mergeMap, of, retry, timer as after, NEVER } from 'rxjs'";
const WHOLE = "import * as rx from 'rxjs'; const mergeMap = rx.mergeMap";

test.each([
  [NAMED, '(x) => x.items', false, false],
  [NAMED, '(x) => of({ delay: x.delay, timer: x.items.find(Boolean) })', false, false],
  [WHOLE, '(x) => rx.of({ delay: x.delay })', false, false],
  [NAMED, '(x) => of({ delay: x.delay }).pipe(retry(3), retry({ count: 2 }))', false, false],
  [NAMED, '(x) => of(x).pipe(retry({ count: 2, delay: 5 }))', true, false],
  [NAMED, '() => after(5)', true, false],
  [NAMED, '() => NEVER', true, false],
  [WHOLE, '(x) => rx.of(x).pipe(rx.delay(5))', true, false],
  ["import * as rx from 'rxjs'; const { mergeMap, timer } = rx", '() => timer(5)', true, false],
  ["const { mergeMap, timer: after } = require('rxjs')", '() => after(5)', true, false],
  ["import { mergeMap, timer } from './all.js'", '() => timer(5)', true, false],
  [NAMED, 'async (x) => x', false, true],
  [NAMED, '(x) => fetch(x.url)', false, true],
])('%s: mergeMap(%s) waits: %s, awaits: %s', async (imports, project, waits, awaits) => {
  const bundle = await compiled(imports, project);
  expect(loadModule(bundle).hints).toEqual({ waits, awaits, isolated: !awaits });
  expect(inspectService('s', bundle, { params: {} }).keyed).toBe(waits);
});

test.each([
  ['[new Date(x.time).toISOString(), Date.parse(x.at), x.at instanceof Date]', true],
  ['[Date.now()]', false],
  ['[new Date()]', false],
  ['[Date(1)]', false],
  ['[new Intl.DateTimeFormat().format()]', false],
  ['[Math.random()]', false],
  ['[crypto.randomUUID()]', false],
  ['[performance.now()]', false],
  ['[process.env.DEPOT]', false],
  ["[require('node:os').hostname()]", false],
])('a service that gives %s is repeatable: %s', async (values, repeatable) => {
  expect(inspectService('s', await compiled(NAMED, `(x) => ${values}`), { params: {} }).repeatable).toBe(repeatable);
});

test.each(['trips', 'speeding', 'geofence'])('the built-in service %s is repeatable', async (use) => {
  expect(loadModule(await compileService({ use })).hints?.isolated).toBe(true);
});
