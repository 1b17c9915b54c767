import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { checkWorkflow } from '../../src/app/check-workflow.js';
import { readLines, start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { oneService } from '../support/services.js';
import { fixes, LINE, running, service } from './support.js';

const at = (line: number, message: RegExp, hint = /./) => ({
  problems: [{ message: expect.stringMatching(message), place: { line }, hint: expect.stringMatching(hint) }],
});
const NUMBERED = { top: 'let n = 0;', after: 'rx.map(() => ({ n: n++ }))' };
const checked = (parts, files = {}) =>
  checkWorkflow(
    join(scratch({ 'workflow.yaml': oneService(), 'count.ts': service(parts), ...files }), 'workflow.yaml'),
  );

test('check, a first start, deploy and insert refuse what cannot be made durable, unless it is untracked', async () => {
  const refusal = { code: 'MODULE_INVALID', ...at(LINE.after, /variable "n"/, /scan.*untracked: true/) };
  await expect(checked(NUMBERED)).rejects.toMatchObject(refusal);
  await expect(running(service(NUMBERED))).rejects.toMatchObject(refusal);
  expect((await checked({ ...NUMBERED, extra: 'untracked: true,' })).warnings).toEqual([]);

  const { deploy, workflow, code } = await running();
  await expect(deploy(service(NUMBERED), { trial: false })).rejects.toMatchObject(refusal);
  const inserted = workflow.insert('more', code(service(NUMBERED)), { from: [{ node: 'in' }] });
  await expect(inserted).rejects.toMatchObject(refusal);
});

test('an edit that is refused at a restart leaves the stored version running', async () => {
  const { folder, feed, runtime } = await running();
  await feed(fixes(5));
  await runtime.stop();
  writeFileSync(join(folder, 'count.ts'), service(NUMBERED));
  const { send, settled } = await start(folder);
  await send(fixes(1, 5));
  await settled();
  expect(readLines(folder).at(-1)).toEqual({ n: 2, vehicle: 'v0' });
});

test('a hand-made Observable that stays open is refused at its line', async () => {
  const merged = (made: string) => checked({ after: `rx.mergeWith(${made})` });
  await expect(merged('new rx.Subject()')).rejects.toMatchObject(at(LINE.after, /a Subject holds/));
  await expect(merged('new rx.Observable(() => {})')).rejects.toMatchObject({
    problems: [{ message: expect.stringContaining('stays open'), place: { line: LINE.after } }],
  });
});

test('a trial refuses a suspect variable only if a rebuild changes the output', async () => {
  const { deploy, feed } = await running();
  await feed(fixes(50));
  const keeping = (made: string) => ({
    top: 'const kept = new Map();',
    before: `rx.map((fix) => { if (!kept.has(fix.vehicle)) kept.set(fix.vehicle, ${made}); return { vehicle: kept.get(fix.vehicle) }; })`,
    key: '(fix) => fix.vehicle',
  });
  const tryOut = (parts) => deploy(service(parts), { dryRun: true });
  const warned = {
    warnings: [{ message: expect.stringContaining('"kept" may change'), place: { line: LINE.before } }],
  };
  await expect(tryOut(keeping('String(fix.i)'))).rejects.toMatchObject(at(LINE.before, /"kept" changes.*in a trial/));
  expect(await tryOut(keeping('String(fix.route)'))).toMatchObject(warned);
  expect(await tryOut(keeping('String(fix.i + Math.random())'))).toMatchObject(warned);
  expect(await tryOut({ ...keeping('String(fix.i)'), extra: 'trial: true,' })).toMatchObject(warned);
});

test('state inside a callback is not dropped without a reset, but a rollback may drop it', async () => {
  const grouped = (steps: string, version = 2) =>
    service({
      version,
      before: 'rx.groupBy((fix) => fix.route)',
      state: `rx.mergeMap((route$) => route$.pipe(${steps}))`,
    });
  const count = 'rx.scan((n) => n + 1, 0)';
  const { deploy, feed, workflow, folder } = await running(grouped(count, 1));
  await feed(fixes(10));
  await expect(deploy(grouped('rx.map(() => 0)'))).rejects.toMatchObject(
    at(LINE.state, /callback of mergeMap#1 no longer has scan#1/, /--reset-state/),
  );
  expect((await deploy(grouped('rx.map(() => 0)'), { resetState: true, dryRun: true })).trials).toHaveLength(1);
  await deploy(grouped(`rx.filter(Boolean), ${count}, rx.distinctUntilChanged()`));
  await feed(fixes(1, 10));
  expect(readLines(folder).at(-1)).toBe(3);
  expect((await workflow.rollback('count')).applied).toBe(true);
  // What the rollback left behind is not held against the next version.
  expect((await deploy(grouped(count, 3))).applied).toBe(true);
});

test('a version that cannot rebuild an open inner subscription is refused', async () => {
  const waiting = (before: string, wait: string) =>
    service({ before, state: `rx.switchMap((fix) => rx.timer(${wait}))` });
  const { deploy, feed } = await running(waiting('rx.identity', '3_600_000'));
  await feed(fixes(10));
  const wrapped = 'rx.map((fix) => ({ limits: { wait: 3_600_000 } }))';
  await expect(deploy(waiting(wrapped, 'fix.limits.wait'))).rejects.toMatchObject(
    at(LINE.state, /switchMap#1 cannot rebuild.*'wait'/, /--reset-state/),
  );
  expect((await deploy(waiting(wrapped, 'fix.limits?.wait ?? 1000'))).applied).toBe(true);
});

test('a migration is tried on every cell of a key that has many', async () => {
  const parts = {
    before: 'rx.groupBy((fix) => fix.i)',
    state: "rx.mergeMap((one$) => one$.pipe(named('sum', rx.scan((n, fix) => n + fix.i, 0))))",
    top: "import { named } from 'contraflow';",
    key: '(fix) => fix.route',
  };
  const { deploy, feed } = await running(service({ ...parts, version: 1 }));
  await feed(fixes(100));
  const extra = "migrate: { sum: (n) => { if (n === 90) throw new Error('ninety'); return n; } },";
  await expect(deploy(service({ ...parts, extra }))).rejects.toThrow(/ninety/);
});

test('giving a key to a service that remembers, or taking it away, changes its key', async () => {
  const counting = (key: string, version = 2) => service({ version, key, state: 'rx.scan((n) => n + 1, 0)' });
  const { deploy, feed, folder } = await running(counting('undefined', 1));
  const keyed = counting('(fix) => fix.vehicle');
  await feed(fixes(10));
  await expect(deploy(keyed)).rejects.toThrow(/has a key, so it drops the state of 'scan#1'\n.*--reset-state/);
  expect((await deploy(counting('undefined'))).trials).toMatchObject([{ records: 10, differing: 0 }]);
  await deploy(keyed, { resetState: true });
  await feed(fixes(1));
  expect(readLines(folder).slice(-2)).toEqual([10, 1]);
  await expect(deploy(counting('undefined'))).rejects.toThrow(/drops the state of 'scan#1'/);
});
