import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { faultOf } from '../../src/scaler/constraints.js';
import { openScheduler } from '../../src/scaler/open-scheduler.js';
import { scratch, until } from '../support/scratch.js';

const replica = { site: 'local', offer: 'replica' };
const offers = [{ name: 'replica', mips: 1000, centsPerSecond: 0, bootSeconds: 0 }];
const modelAt = (rate) => ({
  at: 0,
  sites: [{ name: 'local', offers, egressCentsPerMB: 0 }],
  sources: [{ name: 'in', rate, site: 'local', unitMB: 0 }],
  services: [
    {
      name: 'task',
      from: [{ node: 'in', share: 1 }],
      mi: 50,
      gamma: 1,
      unitMB: 0,
      rate,
      throughput: rate,
      backlog: 0,
      concurrency: 1,
      min: 1,
      max: 128,
    },
  ],
  policy: 'cost',
  drainSeconds: 10,
  wholeUnits: false,
  noisy: true,
  federated: false,
});

async function open(path, options) {
  const scheduler = await openScheduler(path, options);
  onTestFinished(() => scheduler.close());
  return scheduler;
}
const written = (code) => join(scratch({ 'mine.ts': code }), 'mine.ts');

/** `rateChanged` is on line 6, and its body on line 7. */
const failing = (body) =>
  written(`import { builtIn, defineScheduler } from 'contraflow/scheduler';
let calls: number = 0;
export default defineScheduler(() => ({
  ...builtIn('baseline'),
  plan: () => ({ allocation: {}, reason: 'call ' + ++calls }),
  async rateChanged() {
    ${body}
  },
}));`);

test.each([
  ['throws', 'throw new Error("no luck");', 'no luck', 7],
  ['exits', 'process.exit(3);', 'process.exit(3)', 7],
  ['throws from a timer', 'await new Promise(() => setTimeout(() => { throw new Error("late"); }));', 'late', 7],
  ['loops', 'for (;;) {}', 'no answer within 1 s', 7, { deadlineMs: 1000 }],
  ['never settles', 'await new Promise(() => {});', 'no answer within 1 s', 6, { deadlineMs: 1000 }],
  [
    'fills its heap',
    'for (const all = []; ; ) all.push(new Array(10_000).fill(0.5));',
    'more than 32 MB',
    6,
    { memoryMb: 32 },
  ],
  ['gives a count', 'return { allocation: { task: 3 }, reason: "" };', '"task" is not a list of resources', 6],
  ['gives no reason', 'return { allocation: {} };', 'no reason', 6],
])('a scheduler that %s is rejected with its line, and starts afresh', async (_, body, cause, line, limits) => {
  const file = failing(body);
  const scheduler = await open(file, limits);
  const reasons = await Promise.all([scheduler.plan(modelAt(1)), scheduler.plan(modelAt(1))]);
  expect(reasons.map(({ reason }) => reason)).toEqual(['call 1', 'call 2']);
  await expect(scheduler.rateChanged(modelAt(1), {}, [])).rejects.toMatchObject({
    code: 'SCHEDULER_FAILED',
    problems: [{ message: expect.stringContaining(cause), place: { file, line } }],
  });
  expect((await scheduler.plan(modelAt(1))).reason).toBe('call 1');
});

test.each([
  ['\nexport default {;', /mine\.ts:2:\d+: Expected/],
  ['export const plan = 1;', /no default export/],
  ['\n\nthrow new Error("early");', /mine\.ts:3:\d+: the scheduler failed while loading: early/],
  [
    'export default { plan() {}, ratechanged() {} };',
    /no function rateChanged, costChanged.*Did you mean "rateChanged"/s,
  ],
  [
    'import { builtIn } from "contraflow/scheduler";\nexport default builtIn("genetik");',
    /mine\.ts:2.*Did you mean "genetic"/s,
  ],
  ['import { x } from "contraflow";\nexport default x;', /A scheduler can import from contraflow\/scheduler/],
])('%j does not open', async (code, message) => {
  await expect(open(written(code))).rejects.toMatchObject({
    code: 'MODULE_INVALID',
    message: expect.stringMatching(message),
  });
});

test('closing ends a call that is under way, and refuses later ones', async () => {
  const scheduler = await open(failing('for (;;) {}'), { deadlineMs: 600_000 });
  const stuck = scheduler.rateChanged(modelAt(1), {}, []).catch((error) => error.code);
  await new Promise(setImmediate);
  await scheduler.close();
  expect(await stuck).toBe('UNAVAILABLE');
  await expect(scheduler.plan(modelAt(1))).rejects.toThrow('closed');
});

test('the example keeps its spare replicas as the rate rises and falls', async () => {
  const scheduler = await open('configs/schedulers/spare-replicas.ts', { params: { spare: 2 } });
  // A replica takes 20 records a second.
  const { allocation } = await scheduler.plan(modelAt(130));
  expect(allocation).toEqual({ task: Array(7 + 2).fill(replica) });
  expect((await scheduler.rateChanged(modelAt(10), allocation, ['task'])).allocation.task).toHaveLength(1 + 2);
});

test("the manual's example wraps a built-in scheduler", async () => {
  const [, code] = /```ts\n(.*?)```/s.exec(readFileSync('docs/schedulers.md', 'utf8'));
  const [wrapped, plain] = [await open(written(code)), await open('adaptive')];
  const { allocation } = await wrapped.plan(modelAt(130));
  expect(allocation).toEqual((await plain.plan(modelAt(130))).allocation);
  expect(faultOf(modelAt(130), allocation)).toBeUndefined();
  for (let at = 1000; at < 200_000; at += 10_000) {
    expect(await wrapped.rateChanged({ ...modelAt(1), at }, allocation, ['task'])).toBeUndefined();
  }
});

test('what a timer throws between two decisions fails the next, and only that', async () => {
  const file = failing('setTimeout(() => { throw new Error("late"); });');
  const scheduler = await open(file);
  await scheduler.rateChanged(modelAt(1), {}, []);
  const failure = await until(() =>
    scheduler.plan(modelAt(1)).then(
      () => undefined,
      (error) => error,
    ),
  );
  expect(failure.problems).toMatchObject([{ message: expect.stringMatching(/: late$/), place: { file, line: 7 } }]);
  expect((await scheduler.plan(modelAt(1))).reason).toBe('call 1');
});

const threads = () => process.report.getReport().workers.length;

function onTwoSites(slots?: number) {
  const priced = (name, centsPerSecond) => ({
    name,
    offers: [{ ...offers[0], centsPerSecond }],
    egressCentsPerMB: 1,
    slots,
  });
  return { ...modelAt(130), sites: [priced('local', 2), priced('far', 1)], noisy: false };
}

test.each(['adaptive', 'genetic'])('live, %s searches on a thread that ends with the search', async (name) => {
  const [live, inPlace] = [await open(name, { live: true }), await open(name)];
  expect(threads()).toBe(0);
  const planning = live.plan(onTwoSites());
  await until(() => threads() === 1);
  expect(await planning).toEqual(await inPlace.plan(onTwoSites()));
  expect(threads()).toBe(0);
});

test("a search's refusal comes back from its thread as it was", async () => {
  const live = await open('adaptive', { live: true });
  await expect(live.plan(onTwoSites(1))).rejects.toMatchObject({
    code: 'CHANGE_REFUSED',
    message: expect.stringContaining('No offers'),
  });
});

test('the default scheduler starts no thread for a measured workflow', async () => {
  const live = await open('adaptive', { live: true });
  expect(live.plan(modelAt(130))).toMatchObject({ allocation: { task: expect.any(Array) } });
  expect(threads()).toBe(0);
});
