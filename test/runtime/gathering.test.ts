import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

// The long latency's pause never ends here, so whatever waits for it hangs.
vi.mock('../../src/base/waiting.js', async (original) => {
  const waiting = await original();
  return { ...waiting, sharedPause: (ms) => (ms > 4000 ? new Promise(() => {}) : waiting.sharedPause(ms)) };
});

const SENT = 60;

/** Sends until the first burst is spent, and messages gather. */
async function gathering() {
  const folder = scratch({ 'workflow.yaml': `latency: 5s\n${oneService()}`, 'count.ts': counter(1) });
  const running = await start(folder, { workers: 1 });
  for (let sent = 0; sent < SENT; sent++) {
    await running.workflow.ingest('in', [{ payload: '{"vehicle":"a"}' }]);
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
  return { folder, running };
}

test('a shorter latency applies to the messages that have gathered', async () => {
  const { folder, running } = await gathering();
  const file = join(folder, 'workflow.yaml');
  writeFileSync(file, `latency: 10ms\n${oneService()}`);
  await running.workflow.apply({ file });
  await until(() => readLines(folder).length >= SENT);
  expect(readLines(folder)).toHaveLength(SENT);
});

test('a stop processes the messages that have gathered', async () => {
  const { folder, running } = await gathering();
  await running.runtime.stop();
  expect(readLines(folder)).toHaveLength(SENT);
});
