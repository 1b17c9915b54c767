import { spawn } from 'node:child_process';
import { PassThrough } from 'node:stream';
import { setImmediate as turn } from 'node:timers/promises';
import { expect, it, onTestFinished } from 'vitest';
import { context } from '../sources/support.js';
import { cli, parseLines, spawnCli } from '../support/cli.js';
import { createStdoutSink } from '../support/connectors.js';
import { ndjson } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';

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

it('fails, and so keeps its records, when the pipe is closed', async () => {
  const script = 'fs.closeSync(0); console.log("closed"); setTimeout(() => {}, 60000)';
  const reader = spawn(process.execPath, ['-e', script]);
  onTestFinished(() => void reader.kill());
  await until(() => reader.stdout.read());
  const sink = createStdoutSink({}, context, reader.stdin);
  await sink.open();
  await expect(sink.write(batch)).rejects.toThrow('its reader has closed it');
});

it('a run over files stops when its reader has gone, and the next run prints the rest', async () => {
  const records = Array.from({ length: 100 }, (_, n) => ({ n }));
  const cwd = scratch({
    'in.ndjson': ndjson(records),
    'w.yaml': 'sources: { in: { type: file, path: in.ndjson } }\nsinks: { out: { from: in, type: stdout } }',
  });
  const first = spawnCli(['run', 'w.yaml', '--workers', '1'], { cwd });
  first.child.stdout.destroy();
  expect((await first.exited).code).toBe(0);
  expect(parseLines((await cli(['run', 'w.yaml', '--workers', '1'], { cwd })).stdout)).toEqual(records);
});
