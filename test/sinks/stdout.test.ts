import { spawn } from 'node:child_process';
import { PassThrough } from 'node:stream';
import { setImmediate as turn } from 'node:timers/promises';
import { expect, it, onTestFinished, vi } from 'vitest';
import { createStdoutSink } from '../../src/sinks/stdout.js';
import { context } from '../sources/support.js';
import { until } from '../support/scratch.js';

const batch = [{ payload: Buffer.from('1') }, { payload: Buffer.from('2') }];

it('waits for a slow reader', async () => {
  const output = new PassThrough({ highWaterMark: 1 });
  const sink = createStdoutSink({}, context, output);
  await sink.open();
  const first = sink.write(batch);
  expect(await Promise.race([first, turn('waiting')])).toBe('waiting');
  expect(`${output.read()}`).toBe('1\n2\n');
  await first;
});

it('warns once and goes on when the pipe is closed', async () => {
  const script = 'fs.closeSync(0); console.log("closed"); setTimeout(() => {}, 60000)';
  const reader = spawn(process.execPath, ['-e', script]);
  onTestFinished(() => void reader.kill());
  await until(() => reader.stdout.read());
  const warn = vi.fn();
  const sink = createStdoutSink({}, { ...context, log: { warn } }, reader.stdin);
  await sink.open();
  await sink.write(batch);
  await sink.write(batch);
  expect(warn).toHaveBeenCalledOnce();
});
