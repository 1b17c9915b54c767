import { join } from 'node:path';
import type { Worker } from 'node:worker_threads';
import { afterEach, beforeEach, describe, expect, it, vi } from 'vitest';
import { OrderedReader } from '../../src/sources/file/ordered-reader.js';
import { readFiles } from '../../src/sources/file/reading.js';
import { ByteWriter } from '../../src/storage/byte-writer.js';
import { EntryKind, writeEntry } from '../../src/storage/entries.js';
import { scratch } from '../support/scratch.js';
import { specOf } from './file-support.js';
import { NOW } from './support.js';

const START = Date.UTC(2026, 9, 25);
const lines = (count: number, line: (n: number) => string) =>
  Array.from({ length: count }, (_, n) => line(n)).join('\n');
const iso = (n: number) => new Date(START + n * 3000).toISOString();
const csv = (time: (n: number) => string, count = 5000) =>
  `Report\nt,n,name\n${lines(count, (n) => (n === 1500 ? 'broken' : `${time(n)},${n},Väinö`))}\n`;
const ndjson = lines(5000, (n) => JSON.stringify({ t: iso(n), n }));
const gpx = `<gpx><trk><trkseg>${lines(2500, (n) => `<trkpt lat="1" lon="2"><time>${iso(n)}</time></trkpt>`)}</trkseg></trk></gpx>`;

let threads: Worker[];
const started = (worker: Worker) => threads.push(worker);
const running = () => threads.filter(({ threadId }) => threadId >= 0);
beforeEach(() => {
  threads = [];
  process.on('worker', started);
});
afterEach(() => void process.off('worker', started));

function requestOf(files: Record<string, string>, source: object) {
  const folder = scratch(files);
  return { spec: specOf(folder, source), outputs: [], spillPrefix: join(folder, 'sort') };
}

/** All that the journal and the log get of a read. */
async function outcome(read) {
  const log = { info: vi.fn(), warn: vi.fn() };
  const blocks = [];
  for await (const { messages, position, note } of read(log)) {
    const entries = new ByteWriter();
    for (const message of messages) writeEntry(entries, EntryKind.message, 0, message, NOW);
    blocks.push({ entries: entries.bytes().toString('latin1'), position, note });
  }
  return { blocks, info: log.info.mock.calls, warn: log.warn.mock.calls };
}

describe('the thread that reads a file', () => {
  const quiet = { info() {}, warn() {} };

  it.each([
    ['a sorted CSV file', { 'a.csv': csv(iso) }, { path: 'a.csv', time: 't' }],
    ['an unsorted one', { 'a.csv': csv((n) => iso((n * 7919) % 5000)) }, { path: 'a.csv', time: 't' }],
    [
      'local times',
      { 'a.csv': csv((n) => iso(n).slice(0, 19)) },
      { path: 'a.csv', time: 't', timezone: 'Europe/Berlin' },
    ],
    ['a glob', { 'a.csv': csv(iso), 'b.csv': csv(iso) }, { path: '*.csv', fields: { time: 't' } }],
    ['NDJSON', { 'a.ndjson': ndjson }, { path: 'a.ndjson', time: 't' }],
    ['unsorted NDJSON', { 'a.ndjson': ndjson.split('\n').reverse().join('\n') }, { path: 'a.ndjson', time: 't' }],
    ['GPX', { 'a.gpx': gpx }, { path: 'a.gpx' }],
    ['a capture', { 'a.capture': lines(4000, (n) => `${iso(-n)} vans/é {"n":${n}}`) }, { path: 'a.capture' }],
  ])('gives the blocks, positions and notes of %s unchanged, also after a restart', async (_, files, source) => {
    const request = requestOf(files, source);
    const expected = await outcome((log) => new OrderedReader(request, log).read());
    expect(await outcome((log) => readFiles(request, log))).toEqual(expected);
    const { position, note } = expected.blocks[0];
    const resumed = await outcome((log) => readFiles({ ...request, position, note }, log));
    expect(resumed.blocks).toEqual(expected.blocks.slice(1));
    expect(threads).toHaveLength(2);
    expect(running()).toEqual([]);
  });

  it('is not started for a small file', async () => {
    await outcome((log) => readFiles(requestOf({ 'a.csv': csv(iso, 100) }, { path: 'a.csv', time: 't' }), log));
    expect(threads).toEqual([]);
  });

  it('gives the blocks before a fault, and then the fault with its line', async () => {
    const blocks = [];
    const request = requestOf({ 'a.gpx': `${gpx}\n<!-- torn` }, { path: 'a.gpx' });
    const reading = async () => {
      for await (const block of readFiles(request, quiet)) blocks.push(block);
    };
    await expect(reading()).rejects.toMatchObject({ code: 'SOURCE_FAILED', problems: [{ place: { line: 2501 } }] });
    expect(blocks.map(({ messages }) => messages.length)).toEqual([1000, 1000, 500]);
    expect(running()).toEqual([]);
  });

  it('ends when the read is left or aborted', async () => {
    const request = requestOf({ 'a.csv': csv(iso) }, { path: 'a.csv', time: 't' });
    for await (const _block of readFiles(request, quiet)) break;
    const stopping = new AbortController();
    process.once('worker', () => stopping.abort());
    await expect(readFiles(request, quiet, stopping.signal).next()).rejects.toThrow('aborted');
    expect(threads).toHaveLength(2);
    expect(running()).toEqual([]);
  });
});
