import { expect, test } from 'vitest';
import { start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';

test('a discarded letter is neither listed, counted nor retried, after a restart too', async () => {
  const folder = scratch({ 'workflow.yaml': 'sources: { in: { type: http } }' });
  const first = await start(folder);
  await first.send(['{1', '{2', '{3', '{4']);
  await first.settled();
  expect(await first.workflow.discardDeadLetters([2, 3, 99])).toEqual({ discarded: 2 });
  expect(await first.workflow.retryDeadLetters({ numbers: [1, 2] })).toEqual({
    retried: 1,
    left: [{ number: 2, why: 'there is no dead letter with this number' }],
  });
  expect(await first.workflow.discardDeadLetters([1, 2])).toEqual({ discarded: 0 });
  await first.settled();
  await first.runtime.stop();

  const { workflow } = await start(folder);
  const listed = async (filter) => {
    const { total, letters } = await workflow.deadLetters(filter);
    return [total, letters.map(({ number }) => number)];
  };
  expect(await listed({})).toEqual([2, [4, 5]]);
  expect(await listed({ includeRetried: true })).toEqual([3, [1, 4, 5]]);
  expect(workflow.status()).toMatchObject({ deadLetters: 3, retriedLetters: 1 });
  await workflow.purgeDeadLetters();
  expect(workflow.status()).toMatchObject({ deadLetters: 0, retriedLetters: 0 });
});
