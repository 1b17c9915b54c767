import { expect, test } from 'vitest';
import { fixes, running, service } from './support.js';

test('healthy versions pass, with a report of how they differ', async () => {
  const picky = "rx.tap((fix) => { if (fix.i % 10 === 9) throw new Error('bad fix'); })";
  const { deploy, feed } = await running(service({ version: 1, before: picky }));
  const tryOut = (parts, options = {}) => deploy(service({ before: picky, ...parts }), { dryRun: true, ...options });
  expect((await tryOut({})).warnings).toMatchObject([
    { message: expect.stringContaining('not tried on records from "in"') },
  ]);
  await feed(fixes(50));

  const { trials, warnings } = await tryOut({ after: "rx.filter((total) => total.vehicle !== 'v0')" });
  expect(warnings).toEqual([]);
  expect(trials).toMatchObject([
    { records: 50, differing: 10, old: { outputs: 45, errors: 5 }, new: { outputs: 35, errors: 5 } },
  ]);
  expect(trials[0].differences[0]).toEqual({ input: fixes(1)[0], old: [{ n: 1, vehicle: 'v0' }], new: [] });

  const once = await tryOut({ before: "rx.tap((fix) => { if (fix.i === 3) throw new Error('once'); })" });
  expect(once.warnings).toMatchObject([{ message: expect.stringMatching(/fails on 1 of .*once/) }]);
  expect((await tryOut({ key: "({ vehicle }) => '' + vehicle" })).warnings).toEqual([]);
  expect((await tryOut({ key: '(fix) => fix.route' }, { resetState: true })).trials[0].records).toBe(50);
  const promised = 'rx.mergeMap(async (total) => total)';
  for (const extra of ['', 'untracked: true,']) {
    expect((await tryOut({ after: promised, extra })).trials[0].new.outputs).toBe(45);
  }

  const awaiting = 'mapAsync((total) => new Promise((done) => setTimeout(done, 200, total)), { concurrency: 1 })';
  const [{ records }] = (await tryOut({ after: awaiting })).trials;
  expect(records).toBeGreaterThan(0);
  expect(records).toBeLessThan(50);
  const blocking = 'rx.tap(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 4000))';
  expect((await tryOut({ after: blocking })).trials[0].records).toBe(1);
});

test('a version is not blamed for meeting records that its state has already seen', async () => {
  const newest = (check: string) => `keyedScan('newest', (last, fix) => { ${check} return fix.i; }, () => -1)`;
  const { deploy, feed } = await running(service({ version: 1, state: newest('') }));
  await feed(fixes(50));
  const strict = newest("if (fix.i <= last) throw new Error('out of order');");
  expect(await deploy(service({ state: strict }))).toMatchObject({
    applied: true,
    warnings: [],
    trials: [{ differing: 0, new: { outputs: 50, errors: 0 } }],
  });
});

test('a running version that hangs in the trial does not bar its own fix', async () => {
  const before = "rx.tap(() => { while (require('node:worker_threads').workerData.partition < 0); })";
  const { deploy, feed } = await running(service({ version: 1, before }));
  await feed(fixes(10));
  expect(await deploy(service())).toMatchObject({
    applied: true,
    warnings: [{ message: expect.stringMatching(/running version.*endless loop/) }],
    trials: [{ records: 10 }],
  });
});

test('a version is tried only on the share that its edge will carry', async () => {
  const { workflow, code, feed } = await running();
  await feed(Array.from({ length: 200 }, (_, i) => ({ vehicle: `v${i}` })));
  const from = [{ node: 'in', share: 0.25, by: 'vehicle' }];
  const { trials } = await workflow.insert('canary', code(service()), { from });
  await feed(Array.from({ length: 200 }, (_, i) => ({ vehicle: `v${i}` })));
  expect(trials[0].old).toBeUndefined();
  expect(trials[0].records).toBeLessThan(100);
  expect(trials[0].records).toBe(workflow.status().services.find(({ name }) => name === 'canary').in);
});
