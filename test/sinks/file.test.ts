import { appendFileSync, readFileSync, renameSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { context } from '../sources/support.js';
import { createFileSink } from '../support/connectors.js';
import { scratch } from '../support/scratch.js';

const records = (...texts) => texts.map((text) => ({ id: '', route: '', payload: Buffer.from(text) }));
const newPath = () => join(scratch(), 'deep/er/out.ndjson');
const content = (path) => readFileSync(path, 'utf8');

async function opened(path, stored?) {
  const sink = createFileSink({ type: 'file', path }, context);
  onTestFinished(() => sink.close());
  const mark = await sink.open(stored);
  return { mark, write: (...texts) => sink.write(records(...texts)) };
}

it('holds each record once, wherever a crash cut the file and however the repeats are batched', async () => {
  const path = newPath();
  const mark = await (await opened(path)).write('11');
  const whole = '11\n11\n22\n22\n33\n';
  for (let size = 3; size <= whole.length; size++) {
    writeFileSync(path, whole.slice(0, size));
    const first = await opened(path, mark);
    await first.write('11');
    const second = await opened(path, await first.write('22'));
    await second.write('22', '33', '33');
    expect(content(path)).toBe(`${whole}33\n`);
  }
});

it('keeps what the file held before, even the same records', async () => {
  const path = join(scratch({ out: '1\nnote' }), 'out');
  const { mark, write } = await opened(path);
  await write('1');
  await (await opened(path, mark)).write('1', '2');
  expect(content(path)).toBe('1\nnote\n1\n2\n');
});

it('keeps what others added after its mark', async () => {
  const path = newPath();
  const { mark, write } = await opened(path);
  await write('1');
  appendFileSync(path, 'theirs\n');
  await write('2');
  appendFileSync(path, 'more');
  await (await opened(path, mark)).write('1', '2', '3');
  expect(content(path)).toBe('1\ntheirs\n2\nmore\n3\n');
});

it.each([
  ['deleted', (path) => rmSync(dirname(path), { recursive: true })],
  ['rotated', (path) => renameSync(path, `${path}.1`)],
  ['truncated', (path) => truncateSync(path)],
])('goes on when the file is %s, and repeats nothing in it after a crash', async (_, change) => {
  const path = newPath();
  const { write } = await opened(path);
  const mark = await write('1');
  change(path);
  await write('2', '3');
  expect(content(path)).toBe('2\n3\n');
  await (await opened(path, mark)).write('2', '3', '4');
  expect(content(path)).toBe('2\n3\n4\n');
});

it('appends to a file that was replaced while it was stopped', async () => {
  const path = newPath();
  const mark = await (await opened(path)).write('1');
  writeFileSync(path, '9\n2\n');
  await (await opened(path, mark)).write('2');
  expect(content(path)).toBe('9\n2\n2\n');
});

it('names a path that it cannot write', async () => {
  const path = scratch();
  await expect(opened(path)).rejects.toMatchObject({ code: 'SINK_FAILED', message: expect.stringContaining(path) });
});
