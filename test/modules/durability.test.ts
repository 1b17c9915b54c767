import { readdirSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { compileService } from '../../src/runtime/modules/compile.js';
import { checkDurability } from '../../src/runtime/modules/durability/check.js';
import { scratch } from '../support/scratch.js';

const [TOP, INSIDE, STEPS] = [4, 6, 7];
const IMPORTS = `import { defineService, keyedProcess, keyedScan, mapAsync } from 'contraflow';
import * as rx from 'rxjs';
import { defer, filter, from, map, mergeMap, Observable, observeOn as later, of, reduce, scan, Subject, tap } from 'rxjs';`;

async function check(source: string, files = {}) {
  const folder = realpathSync(scratch({ 's.ts': source, ...files }));
  return checkDurability(await compileService({ module: join(folder, 's.ts') }));
}

const checkService = (top: string, steps: string, inside = '') =>
  check(`${IMPORTS}
${top}
export default defineService({ pipeline: (x$) => {
  ${inside}
  return x$.pipe(${steps});
} });`);

const operator = (body: string) => `(in$) => new Observable((out) => { ${body} })`;

test.each([
  ['', 'later(rx.asyncScheduler)', /^observeOn cannot/, STEPS],
  ['', 'rx.publish(), rx.identity', /^publish cannot/, STEPS],
  ["const { refCount } = require('rxjs/operators');", 'refCount()', /^refCount cannot/, STEPS],
  ['const read = rx.bindNodeCallback(get);', 'mergeMap((x) => read(x))', /^bindNodeCallback/, TOP],
  ['', "rx.takeUntil(rx.fromEvent(process, 'SIGHUP'))", /^fromEvent/, STEPS],
  ['const back = new Subject();', 'rx.mergeWith(back), tap((x) => back.next(x))', /a Subject holds/, TOP],
  ['const last = new rx.BehaviorSubject(0);', 'map(() => last.value), tap(last)', /BehaviorSubject/, TOP],
  ['', 'rx.share({ connector: () => new rx.AsyncSubject() })', /AsyncSubject/, STEPS],
  ['', operator('return in$.subscribe((x) => setTimeout(() => out.next(x), 5));'), /emits later/, STEPS],
  ['', operator('const send = () => out.next(1); setInterval(send, 5);'), /emits later/, STEPS],
  ['', operator('in$.subscribe(async (x) => out.next(await get(x)));'), /emits later/, STEPS],
  ['', 'mergeMap((x) => new Observable((out) => { get(x).then((y) => out.next(y)); }))', /emits later/, STEPS],
  ['', operator('let last; in$.subscribe({ next(x) { if (last) out.next([last, x]); last = x; } });'), /"last"/, STEPS],
  ['', 'scan((all, x) => { all.push(x); return all; }, [])', /scan alters/, STEPS],
  ['', 'scan((all, x) => all.set(x.id, x), new Map())', /scan alters/, STEPS],
  ['const add = (sum, x) => { sum.n += x; return sum; };', 'reduce(add, { n: 0 })', /reduce alters/, TOP],
  [
    'const add = (sum, x) => { sum.n += x; return sum; };',
    'scan((sum, x) => add(sum, x), { n: 0 })',
    /scan alters/,
    TOP,
  ],
  [
    'function* count() { for (let n = 0; ; ) yield n++; } const ids = count();',
    'map(() => ids.next().value)',
    /"ids"/,
    STEPS,
  ],
  ['', 'scan((by, x) => { const van = by[x.id]; van.n++; return { ...by }; }, {})', /scan alters/, STEPS],
])('%s %s is refused', async (top, steps, message, line) => {
  expect(await checkService(top, steps)).toMatchObject({
    refusals: [{ message: expect.stringMatching(message), place: { line }, hint: expect.any(String) }],
    warnings: [],
  });
});

test.each([
  ['let v = 0;', 'map((x) => ({ ...x, n: v++ }))'],
  ['let v = 0;', 'tap(() => { v += 1; }), filter(() => v % 2 === 0)'],
  ['let v = 0;', 'mergeMap(async (x) => ({ x, n: ++v }))'],
  ['let v;', 'map((x) => { const d = v ? x.fuel - v.fuel : 0; v = x; return d; })'],
  ['let v; const far = (a, b) => Math.abs(a - b) > 1;', 'filter((x) => far(v, x)), tap((x) => { v = x; })'],
  ['let v;', 'map((x) => { v ??= x.time; return x.time - v; })'],
  ['let v = 0;', 'map((x) => (v = Math.max(v, x.speed)))'],
  ['let v = false;', 'filter((x) => { if (x.open) v = true; if (x.shut) v = false; return v; })'],
  ['const v = new Set();', 'filter((x) => { if (v.has(x.id)) return false; v.add(x.id); return true; })'],
  ['const v = new Set();', 'filter((x) => !v.has(x.id) && v.add(x.id))'],
  ['const v = new Map();', 'filter((x) => { if (v.has(x.id)) return false; v.set(x.id, true); return true; })'],
  ['const v = new Map();', 'map((x) => { const was = v.get(x.van); v.set(x.van, x); return [was, x]; })'],
  ['const v = new Map();', 'map((x) => { const n = (v.get(x.van) ?? 0) + 1; v.set(x.van, n); return n; })'],
  ['const v = new Map();', 'map((x) => { let s = v.get(x.id); if (!s) v.set(x.id, (s = { n: 0 })); return ++s.n; })'],
  ['const v = {};', 'map((x) => { (v[x.van] ??= []).push(x); return v[x.van].length; })'],
  ['const v = [];', 'mergeMap((x) => { v.push(x); return v.length < 3 ? [] : of(v.splice(0)); })'],
  ['const v = { count: 0 };', 'map((x) => { v.count++; return { x, n: v.count }; })'],
  ['let v = 0;', "keyedProcess('p', { onRecord(x, key) { if (v++ % 2) key.emit(x); } })"],
  ['', '(in$) => defer(() => { let v = 0; return in$.pipe(map(() => v++)); })'],
  ['', 'rx.groupBy((x) => x.van), mergeMap((van$) => { let v = 0; return van$.pipe(map(() => v++)); })'],
  ['', 'rx.switchMap(() => { let v = 0; return rx.interval(5).pipe(map(() => v++)); })'],
])('%s %s is refused for its variable', async (top, steps) => {
  for (const found of [await checkService(top, steps), await checkService('', steps, top)]) {
    expect(found).toMatchObject({
      refusals: [{ message: expect.stringMatching(/^the variable "v\d?" changes/), place: { line: STEPS } }],
      warnings: [],
    });
  }
});

test.each([
  ['const numbered = () => { let n = 0; return map((x) => [n++, x]); };', 'numbered()'],
  ['function counter() { let n = 0; return () => n++; }', 'map(counter())'],
  ['let n = 0; function nextId() { return ++n; }', 'map((x) => ({ x, id: nextId() }))'],
])('%s %s is refused in the helper', async (top, steps) => {
  expect((await checkService(top, steps)).refusals).toMatchObject([{ place: { line: TOP } }]);
  expect((await checkService('', steps, top)).refusals).toMatchObject([{ place: { line: INSIDE } }]);
});

test.each([
  ['', 'mergeMap((x) => { let n = 0; return from(x.items).pipe(rx.delay(5), map(() => n++)); })'],
  ['class Odometer { km = 0; add(x) { return (this.km += x); } } const o = new Odometer();', 'map((x) => o.add(x))'],
  ['let id = 0;', 'mergeMap((x) => send(x, id++))'],
  [
    'const first = new Map();',
    'map((x) => { if (!first.has(x.van)) first.set(x.van, f(x)); return first.get(x.van); })',
  ],
  ['let now;', 'tap((x) => { now = x; }), map(() => now)'],
])('%s %s is left to the trial', async (top, steps) => {
  expect(await checkService(top, steps)).toMatchObject({
    refusals: [],
    warnings: [{ message: expect.stringContaining('may change the output') }],
    suspects: [{ place: { line: STEPS } }],
  });
});

test.each([
  ['', 'scan((n) => n + 1, 0), rx.pairwise(), rx.debounceTime(5), mergeMap(async (x) => x)'],
  ['const publish = (x) => x;', 'map((x) => publish(x.using))'],
  ['', "mapAsync((x) => rx.firstValueFrom(rx.fromEvent(x, 'a')))"],
  ['', 'mergeMap(async (x) => { const s = new Subject(); return s.pipe(later(x)).toPromise(); })'],
  ['const read = rx.bindNodeCallback(get);', 'mergeMap((x) => rx.lastValueFrom(read(x)))'],
  ["rx.fromEvent(process, 'SIGHUP').subscribe(console.log);", 'rx.identity'],
  ['const log$ = new Subject(); log$.pipe(map(String)).subscribe(console.log);', 'tap((x) => log$.next(x))'],
  ['', 'rx.share({ connector: () => new rx.ReplaySubject(2) }), rx.share({ connector: () => new Subject() })'],
  [
    '',
    operator('return in$.subscribe({ next: (x) => x.all.forEach((y) => out.next(y)), error: (e) => out.error(e) });'),
  ],
  [
    '',
    operator('const t = setInterval(() => console.log(1), 5); out.add(() => clearInterval(t)); in$.subscribe(out);'),
  ],
  [
    'let client;',
    'mapAsync(async (x) => { client ??= await connect(); await client.set(x.id, x); return client.get(x.id); })',
  ],
  ['let db; const open = () => { if (!db) db = new Db(); return db; };', 'map((x) => open().find(x))'],
  ['let db;', 'mapAsync(async (x) => { try { return await (db ||= open()).ask(x); } catch { db = undefined; } })'],
  ['const redis = connect();', 'mergeMap((x) => redis.set(x.id, x))'],
  ['const deps = { queue: connect() };', 'mergeMap((x) => deps.queue.push(x))'],
  [
    'let token, until = 0;',
    'mapAsync(async () => { if (Date.now() > until) { token = await f(); until = Date.now() + 9; } return token; })',
  ],
  ['const memo = new Map();', 'map((x) => { if (!memo.has(x.k)) memo.set(x.k, f(x.k)); return memo.get(x.k); })'],
  ['const memo = new Map();', 'map(({ k }) => { const v = memo.get(k) ?? f(k); memo.set(k, v); return v; })'],
  ['const memo = {};', 'map((x) => (memo[x.k] ??= new RegExp(x.k)).test(x.text))'],
  [
    'const memo = new Map(); function slow(a, b) { const k = a + b; let v = memo.get(k); if (v) return v; if (memo.size > 9) memo.clear(); v = a * b; memo.set(k, v); return v; }',
    'map((x) => slow(x.a, x.b))',
  ],
  ['const memo = new Map();', 'mergeMap((k) => memo.has(k) ? of(memo.get(k)) : f(k).then((v) => (memo.set(k, v), v)))'],
  ['let n = 0;', 'tap(() => n++), map((x) => { if (n % 100 === 0) console.log(`${n} so far`); return x; })'],
  ['let n = 0;', 'map((x) => { if (++n % 9) return x; log.info({ n }); return x; })'],
  [
    'const told = new Set();',
    'filter((x) => { if (!told.has(x.k)) { told.add(x.k); console.warn(x.k); } return x.ok; })',
  ],
  ['const table = new Map(); for (const row of load()) table.set(row.id, row);', 'map((x) => table.get(x.id))'],
  [
    'const table = new Map();',
    'map((x) => { if (!table.size) load().forEach((r) => table.set(r.id, r)); return table.get(x); })',
  ],
  ['let table, loaded = false;', 'map((x) => { if (!loaded) { table = load(); loaded = true; } return table[x]; })'],
  [
    '',
    'map((x) => { let sum = 0; const all = []; x.parts.forEach((p) => { sum += p; all.push(sum); }); return all; })',
  ],
  [
    'const total = (all) => { let sum = 0; for (const n of all) sum += n; return sum; };',
    'map(total), map((x) => total(x))',
  ],
  ['', 'mergeMap((x) => { let at = 0; return from(x.items).pipe(map((item) => [at++, item])); })'],
  ['const point = [0, 0];', 'filter((x) => { point[0] = x.lon; point[1] = x.lat; return point[0] > point[1]; })'],
  ['', 'scan((all, x) => [...all, x].sort(), []), scan((by, x) => new Map(by).set(x.id, x), new Map())'],
  ['', 'scan((all, x) => { all = [...all]; all.push(x); return all; }, [])'],
  ['', 'scan((was, x) => { const next = { ...was }; next.n++; return next; }, { n: 0 })'],
  ['', 'mergeMap((x) => from(x.items).pipe(reduce((all, item) => { all.push(item); return all; }, [])))'],
  ['', 'map((x) => x.items.reduce((all, item) => { all.push(item); return all; }, []))'],
  ['', "keyedScan('n', (n) => n + 1, () => 0)"],
])('%s %s passes', async (top, steps) => {
  expect(await checkService(top, steps)).toEqual({ refusals: [], warnings: [], suspects: [] });
});

test("the user's other files are checked, and packages are not", async () => {
  const counter = "import { map } from 'rxjs';\nlet n = 0;\nexport const count = map(() => n++);";
  const { refusals } = await check(
    `import { count } from './own.js'; import { count as theirs } from 'dep';
export default { pipeline: (x$) => x$.pipe(theirs, count) };`,
    { 'own.ts': counter, 'node_modules/dep/index.js': counter },
  );
  expect(refusals).toMatchObject([{ place: { file: expect.stringMatching(/own\.ts$/), line: 3, column: 32 } }]);
});

test('the built-in services, which are never checked, would pass', async () => {
  for (const file of readdirSync('src/services').filter((name) => name.endsWith('.ts'))) {
    const { refusals } = checkDurability(await compileService({ module: join('src/services', file) }));
    expect(refusals).toEqual([]);
  }
});
