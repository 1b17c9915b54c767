/** The writers of CSV, Parquet and many files, driven as the runtime drives them. */
import {
  appendFileSync,
  cpSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  truncateSync,
} from 'node:fs';
import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { prepareCsv } from '../../src/sinks/file/csv.js';
import { Spool } from '../../src/sinks/file/parquet.js';
import { context } from '../sources/support.js';
import { createFileSink } from '../support/connectors.js';
import { duckdb } from '../support/duckdb.js';
import { scratch, until } from '../support/scratch.js';

const recordsOf = (values, extension = '') =>
  values.map((value) => ({ id: '', route: `${value?.v}${extension}`, payload: Buffer.from(JSON.stringify(value)) }));
const read = (...path) => readFileSync(join(...path), 'utf8');

async function opened(path, stored?, format?) {
  const sink = createFileSink({ type: 'file', path, format }, context);
  onTestFinished(() => sink.close());
  const mark = await sink.open(stored);
  const extension = path.slice(path.lastIndexOf('.'));
  const write = (values, settled = (_count, _mark) => {}) =>
    sink.write(recordsOf(values, extension), { settled: async (count, it) => settled(count, it) });
  return { sink, mark, write };
}

async function csvAfter(before, ...batches) {
  const path = join(scratch(before === undefined ? {} : { 'a.csv': before }), 'a.csv');
  const { write } = await opened(path);
  for (const batch of batches) await write(batch);
  return read(path);
}

describe('CSV', () => {
  it('makes formulas text, in the header too, and leaves numbers as they are', async () => {
    const values = ['=1+1', '+358', '@a', '-2+3', ' =a', '\ta', 'a;=b', -5, '-5.5', -1e-7, null];
    expect(
      await csvAfter(
        undefined,
        values.map((value) => ({ '=n': value })),
        [{ '=n': 1 }],
      ),
    ).toBe(
      `\ufeff'=n\r\n'=1+1\r\n'+358\r\n'@a\r\n'-2+3\r\n' =a\r\n"'\ta"\r\n"a;=b"\r\n-5\r\n-5.5\r\n-1e-7\r\n""\r\n1\r\n`,
    );
  });

  it('adds a column for a field that appears later', async () => {
    const batches = [[{ a: 'x\r\n"y"\n', lostTime: 5 }], [{ b: { endTime: 1767225600000 } }, 7]];
    expect(await csvAfter(undefined, ...batches)).toBe(
      '\ufeffa,lostTime,b.endTime,value\r\n"x\r\n""y""\n",5,,\r\n,,2026-01-01T00:00:00.000Z,\r\n,,,7\r\n',
    );
  });

  it.each([
    ['Cargo C,Vehicle\n1,12" pipe', 'Cargo C,Vehicle,door\n1,12" pipe,\n-2.5,a,true\n'],
    ['sep=;\r\n"vehicle";cargo_c\r\nb;1,5\r\n\r\n', 'sep=;\r\n"vehicle";cargo_c;door\r\nb;1,5;\r\n\r\na;-2,5;true\r\n'],
    ['vehicle;cargoC;door\nb;1.5;\n', 'vehicle;cargoC;door\nb;1.5;\na;-2.5;true\n'],
    ['door\tnote\tvehicle\tcargoC', 'door\tnote\tvehicle\tcargoC\ntrue\t\ta\t-2.5\r\n'],
    ['\ufeff\r\n', '\ufeffvehicle,cargoC,door\r\na,-2.5,true\r\n'],
  ])('follows the header of %j', async (before, after) => {
    expect(await csvAfter(before, [{ vehicle: 'a', cargoC: -2.5, door: true }])).toBe(after);
  });

  it.each([
    ['b,1\nc,2\n', /does not start with a header/],
    ['\ufeffReport\nvehicle,n\n', /does not start with a header/],
    [Buffer.from('vehicle\nÅsa\n', 'latin1'), /is not in UTF-8/],
    [Buffer.from('\ufeffvehicle\n', 'utf16le'), /is not in UTF-8/],
  ])('leaves %j alone, and says why', async (before, message) => {
    await expect(csvAfter(before, [{ vehicle: 'a' }])).rejects.toThrow(message);
  });

  it('goes on with JSON that release 0.1.0 wrote to a .csv path, but only if told to', async () => {
    const path = join(scratch({ 'a.csv': '{"n":1}\n{"n":2}\n{"n' }), 'a.csv');
    const mark = `8:${crc32('{"n":1}\n')}`;
    await expect(opened(path, mark)).rejects.toThrow(/holds lines of JSON.*format: ndjson/);
    await (await opened(path, mark, 'ndjson')).write([{ n: 2 }, { n: 3 }]);
    expect(read(path)).toBe('{"n":1}\n{"n":2}\n{"n":3}\n');
  });

  it('reads its own header back, whatever the names and values', async () => {
    const text = fc.string({ unit: fc.constantFrom(...'aA ,;|"=-_{\t\r\n\0\ufeffä', 'sep=', '\ud800'), maxLength: 3 });
    const folder = scratch();
    const samples = fc.sample(fc.dictionary(text, text, { maxKeys: 3 }), { seed: 18, numRuns: 150 });
    for (const [n, record] of samples.entries()) {
      const path = join(folder, `${n}.${n % 3 ? 'csv' : 'tsv'}`);
      const first = await prepareCsv(path, recordsOf([record]));
      appendFileSync(path, first.lines);
      expect([record, await prepareCsv(path, recordsOf([record]))]).toEqual([record, first]);
    }
  });

  it('starts a file that was rotated in the middle of a write with its header', async () => {
    const path = join(scratch(), 'a.csv');
    await (await opened(path)).write([{ n: 1 }], (count) => count === 0 && renameSync(path, `${path}.1`));
    expect(read(path)).toBe('\ufeffn\r\n1\r\n');
  });
});

it.each(['csv', 'parquet'])('keeps the fields past the limit of columns in one column of %s', async (extension) => {
  const path = join(scratch(), `a.${extension}`);
  const { sink, write } = await opened(path);
  await write([Object.fromEntries(Array.from({ length: 1001 }, (_, n) => [`f${n}`, n]))]);
  await sink.finish();
  await write([{ f0: 5, other: 'x' }]);
  await sink.close();
  expect(await duckdb(`select f0::int f0, _more from '${path}'`)).toEqual([
    { f0: 0, _more: '{"f1000":1000}' },
    { f0: 5, _more: '{"other":"x"}' },
  ]);
});

it.each(['ndjson', 'csv', 'parquet'])(
  'holds each record once in %s files, whatever a crash left',
  async (extension) => {
    const before = [{ v: 'a', n: 1 }];
    const repeated = [
      { v: 'a', n: 1 },
      { v: 'b', n: 2 },
      { v: 'a', n: 3, late: 'x\ny' },
    ];
    const after = [
      { v: 'a', n: 3, late: 'x\ny' },
      { v: 'b', n: 4, later: 1 },
    ];
    const [folder, crashed] = [scratch(), scratch()];
    const path = join(folder, `{v}.${extension}`);
    const sizes = () =>
      readdirSync(folder, { recursive: true }).flatMap((name) => {
        const stats = statSync(join(folder, name));
        return stats.isFile() ? [[name, stats.size]] : [];
      });
    const first = await opened(path);
    await first.write(before);
    let [stored, synced] = [];
    const dying = first.write(repeated, (count, mark) => {
      if (count > 0) throw new Error('killed');
      [stored, synced] = [mark, new Map(sizes())];
    });
    await expect(dying).rejects.toThrow('killed');
    await first.sink.close();
    cpSync(folder, crashed, { recursive: true });

    for (const [kept, batch] of [
      [0, 5],
      [0.3, 1],
      [0.8, 2],
      [1, 1],
      [1, 5],
    ]) {
      rmSync(folder, { recursive: true });
      cpSync(crashed, folder, { recursive: true });
      for (const [name, size] of sizes())
        truncateSync(join(folder, name), Math.round(size * kept + synced.get(name) * (1 - kept)));
      const rest = [...repeated, ...after];
      for (let mark = stored; rest.length > 0; ) {
        const { sink, write } = await opened(path, mark);
        mark = await write(rest.splice(0, batch));
        await sink.close();
      }
      const reader = extension === 'ndjson' ? 'json' : extension;
      const rows = await duckdb(
        `select v || n::int || coalesce(late, '') it from read_${reader}('${folder}/*.${extension}', union_by_name = true)`,
      );
      expect(rows.map(({ it }) => it)).toEqual(['a1', 'a1', 'a3x\ny', 'a3x\ny', 'b2', 'b4']);
    }
  },
);

describe.each(['ndjson', 'csv'])('ids that differ only in letter case, in %s', (extension) => {
  const values = [{ v: 'AB/x' }, { v: 'ab/x', one: 1 }, { v: 'AB/x', two: 2 }, { v: 'ab/x', one: 1 }];
  const idsIn = (folder, name) => read(folder, `${name}/x.${extension}`).match(/ab(?=\/x)/gi);

  it('have a file each on a disk that tells them apart', async () => {
    const folder = scratch();
    await (await opened(join(folder, `{v}.${extension}`))).write(values);
    expect([idsIn(folder, 'AB'), idsIn(folder, 'ab')]).toEqual([
      ['AB', 'AB'],
      ['ab', 'ab'],
    ]);
  });

  it('share one on a disk that does not, which holds each record once and in order through a crash', async () => {
    const folder = scratch({ 'AB/.keep': '' });
    symlinkSync('AB', join(folder, 'ab'));
    const path = join(folder, `{v}.${extension}`);
    let mark: string | undefined;
    const dying = (await opened(path)).write(values, (count, stored) => {
      if (count > 0) throw new Error('killed');
      mark = stored;
    });
    await expect(dying).rejects.toThrow('killed');
    for (const value of [...values, values[1]]) mark = await (await opened(path, mark)).write([value]);
    expect(idsIn(folder, 'AB')).toEqual(['AB', 'ab', 'AB', 'ab', 'ab']);
  });
});

it('writes to more files than a mark names, and keeps none of them open', async () => {
  const folder = scratch();
  const { write } = await opened(join(folder, '{v}.ndjson'));
  const marks = [];
  const handles = readdirSync('/dev/fd').length;
  await write(
    Array.from({ length: 1100 }, (_, v) => ({ v })),
    (count, mark) => marks.push([count, JSON.parse(mark).ends.length]),
  );
  expect(marks).toEqual([
    [0, 1000],
    [1000, 0],
    [1000, 100],
    [1100, 0],
  ]);
  expect(readdirSync('/dev/fd').length).toBeLessThan(handles + 5);
  expect(
    readdirSync(folder).filter((name) => read(folder, name) === `{"v":${Number.parseInt(name, 10)}}\n`),
  ).toHaveLength(1100);
});

describe('Parquet', () => {
  const numbersIn = async (path) => (await duckdb(`select list(n order by n) n from '${path}'`))[0].n;

  it('is published on a live feed, without a stop', async () => {
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
    onTestFinished(() => vi.useRealTimers());
    const folder = scratch();
    const { write } = await opened(join(folder, 'a.parquet'));
    await write([{ n: 1 }]);
    await write([{ n: 2 }]);
    vi.advanceTimersByTime(10_000);
    await until(() => readdirSync(folder).join() === 'a.parquet');
    expect(await numbersIn(join(folder, 'a.parquet'))).toEqual([1, 2]);
  });

  it('finishes a publication that was cut short, and repeats no row in the files that it had reached', async () => {
    const folder = scratch();
    const { sink, write } = await opened(join(folder, '{v}.parquet'));
    const mark = await write([
      { v: 'a', n: 1 },
      { v: 'b', n: 2 },
      { v: 'c', n: 3 },
    ]);
    mkdirSync(join(folder, '.b.parquet.tmp'));
    await expect(sink.finish()).rejects.toThrow(/EISDIR/);
    await sink.close();
    await expect(opened(join(folder, '{v}.parquet'), mark)).rejects.toThrow(/EISDIR/);
    rmSync(join(folder, '.b.parquet.tmp'), { recursive: true });
    await opened(join(folder, '{v}.parquet'), mark);
    expect(await numbersIn(join(folder, '*.parquet'))).toEqual([1, 2, 3]);
  });

  it('goes on in the next file once one is full', async () => {
    const folder = scratch();
    const { write } = await opened(join(folder, 'a.parquet'));
    for (const n of [1, 2, 3, 4, 5]) await Spool.at(JSON.parse(await write([{ n }])).spool).publish(2);
    const parts = await Promise.all(['a', 'a~2', 'a~3'].map((name) => numbersIn(join(folder, `${name}.parquet`))));
    expect(parts).toEqual([[1, 2], [3, 4], [5]]);
  });

  it('publishes the rows that waited for a path which has since been changed', async () => {
    const folder = scratch();
    const mark = await (await opened(join(folder, 'a.parquet'))).write([{ n: 1 }]);
    await opened(join(folder, 'b.ndjson'), mark);
    expect(await numbersIn(join(folder, 'a.parquet'))).toEqual([1]);
  });
});
