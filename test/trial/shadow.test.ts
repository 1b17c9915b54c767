import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { readLines } from '../support/runtime.js';
import { fixes, LINE, running, service } from './support.js';

test('a shadow compares versions on live input and stored state, reports faults, and leaves no trace', async () => {
  const { workflow, code, feed, file, folder, runtime } = await running();
  await feed(fixes(500));
  let sent = 500;
  async function shadow(parts) {
    let over = false;
    const report = workflow.shadow('count', code(service(parts)), { durationMs: 1500 }).finally(() => {
      over = true;
    });
    for (; !over; sent += 5) await Promise.all([feed(fixes(5, sent)), sleep(30)]);
    return report;
  }

  const report = await shadow({
    after: "rx.tap((total) => { if (total.vehicle === 'v0') throw new Error('no v0'); })",
  });
  const failed = report.records / 5;
  expect(failed).toBeGreaterThan(0);
  expect(report).toMatchObject({
    differing: failed,
    old: { version: '1', outputs: report.records, errors: 0 },
    new: {
      version: '2',
      errors: failed,
      problems: [{ message: 'no v0', place: { file, line: LINE.after }, count: failed }],
    },
  });
  expect(report.differences[0].old[0].n).toBeGreaterThan(100);

  const altering = await shadow({ before: 'rx.tap((fix) => { fix.seen = true; })' });
  expect(altering.new.problems).toMatchObject([{ message: expect.stringContaining('alters a record') }]);
  expect(readLines(folder)).toEqual(fixes(sent).map(({ vehicle, i }) => ({ n: Math.floor(i / 5) + 1, vehicle })));

  const optedOut = workflow.shadow('count', code(service({ extra: 'trial: false,' })), { durationMs: 100 });
  await expect(optedOut).rejects.toThrow(/trial: false/);

  const long = workflow.shadow('count', code(service()), { durationMs: 3_600_000 });
  // Changes take turns, so the shadow has begun once this one is over.
  await workflow.scale('count', 1, { dryRun: true });
  await runtime.stop();
  expect(await long).toMatchObject({ service: 'count', records: 0 });
});
