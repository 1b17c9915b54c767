import '../../src/app/connectors.js';
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { expect, it } from 'vitest';
import { readableJson } from '../../src/api/route.js';
import { TapStream } from '../../src/api/routes/inspection.js';
import { parseLines } from '../support/cli.js';

const records = (...values: unknown[]) => values.map((value) => ({ id: '1', time: 0, value }));

it('leaves records out while its client does not read, and accounts for each', async () => {
  const output = new PassThrough();
  const tap = new TapStream(output, { where: [] });
  const batch = records(...Array(100).fill('x'.repeat(1000)));
  for (let round = 0; round < 200; round++) tap.write(batch, 1);
  const drained = new Promise((resolve) => output.once('drain', resolve));
  const reading = text(output);
  await drained;
  output.end();
  const lines = parseLines(await reading);
  const sent = lines.filter((line) => 'value' in line).length;
  expect(sent).toBeLessThan(1200);
  expect(lines.reduce((sum, { missed = 0 }) => sum + missed, sent)).toBe(200 * 101);
});

it('matches fields as text, by name or by path', async () => {
  const output = new PassThrough();
  const matching = [
    { at: { zone: 'a=b' }, ok: true },
    { 'at.zone': 'a=b', ok: 'true' },
  ];
  const others = [null, 3, { at: null, ok: true }, { at: { zone: ['a=b'] }, ok: true }, { at: { zone: 'a=b' } }];
  new TapStream(output, { where: ['at.zone=a=b', 'ok=true'], count: 2 }).write(records(...others, ...matching), 0);
  expect(parseLines(await text(output))).toEqual(records(...matching));
});

it.each(['vehicle=bus-1', 'vehicle = bus-1', " vehicle == 'bus-1' ", 'vehicle="bus-1"', 'vehicle = “bus-1”'])(
  'matches %s',
  async (where) => {
    const output = new PassThrough();
    new TapStream(output, { where: [where], count: 1 }).write(
      records({ vehicle: 'bus-10' }, {}, { vehicle: 'bus-1' }),
      0,
    );
    expect(parseLines(await text(output.end()))).toEqual(records({ vehicle: 'bus-1' }));
  },
);

it('shows what JSON would drop or refuse', () => {
  const shared = { n: 1 };
  const loop = new Map<unknown, unknown>([[1, shared]]);
  loop.set('self', loop);
  const value = { loop, set: new Set([shared, 2n]), floats: Float64Array.of(1, Number.NaN), shared };
  expect(JSON.parse(readableJson(value))).toEqual({
    loop: { 1: { n: 1 }, self: '[Circular]' },
    set: [{ n: 1 }, '2'],
    floats: [1, 'NaN'],
    shared: { n: 1 },
  });
});
