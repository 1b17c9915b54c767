/** Runs recent records on state that has not seen them. This is the comparison that a trial reports. */
import { Batch } from '../engine/batch.js';
import { type Recording, type RecordRun, readRecording } from '../executor/recorder.js';
import type { Pair } from './trial-pair.js';

const PASS_MS = 1000;
const MS_PER_RECORD = 1;
/** How often each key's timers fire beyond its records, so that windows close. */
export const TIMERS_PER_KEY = 3;
/** Bounds a timer that sets itself again, where one record has a time far ahead. */
const DUE_TIMERS_PER_KEY = 100;

export const deadline = (): number => performance.now() + PASS_MS;

export interface Sample {
  /** The last few hundred records of each input. */
  newest: Batch;
  /** Today's state, which has seen them. */
  rows: Uint8Array[];
  recordings: Recording[];
}

/** Each recording runs on the state from before it. The newest records that none holds run on empty state. */
export async function replay(pair: Pair, { newest, rows, recordings }: Sample): Promise<void> {
  const read = recordings.map((recording) => ({ ...recording, ...readRecording(recording) }));
  const recorded = new Set(read.flatMap(({ ids }) => ids));
  const others = rowsOf(newest, (row) => !recorded.has(newest.id(row)));

  const end = allowance(pair);
  for (const { runs, broadcast, rows: before } of read) {
    if (runs.length === 0 || (pair.records > 0 && performance.now() > end())) continue;
    pair.restart();
    pair.load(broadcast ? [broadcast] : rows, 'broadcast');
    pair.load([before]);
    await play(pair, runs, end);
  }
  if (others.length > 0) {
    pair.restart();
    pair.load(rows, 'broadcast');
    await play(pair, [{ input: others, watermark: pair.watermark }], allowance(pair));
  }
  pair.missed = read.reduce((sum, { ids }) => sum + ids.length, others.length) - pair.records;
}

/** A deadline that each record moves on, so that only a slow version is cut short, and not one on a busy machine. */
function allowance(pair: Pair): () => number {
  const [end, before] = [deadline(), pair.records];
  return () => end + (pair.records - before) * MS_PER_RECORD;
}

async function play(pair: Pair, runs: RecordRun[], end: () => number): Promise<void> {
  let latest = -Infinity;
  const hasTime = (): boolean => latest === -Infinity || performance.now() < end();
  for (const { input, watermark } of runs) {
    await pair.fire(watermark, Infinity, end());
    if (!hasTime()) break;
    pair.watermark = watermark;
    for (let rest = input; rest.length > 0 && hasTime(); ) {
      const done = await pair.run(rest, end());
      for (let row = 0; row < done; row++) latest = Math.max(latest, rest.time(row));
      rest = rest.slice(done, rest.length);
    }
  }
  const timersEnd = Math.max(end(), deadline());
  await pair.fire(latest, DUE_TIMERS_PER_KEY, timersEnd);
  await pair.fire(Infinity, TIMERS_PER_KEY, timersEnd);
}

export function rowsOf(batch: Batch, wanted: (row: number) => boolean): Batch {
  const kept = new Batch();
  const inputs: string[] = [];
  for (let row = 0; row < batch.length; row++) {
    if (!wanted(row)) continue;
    kept.copy(batch, row);
    inputs.push(batch.inputOf(row));
  }
  kept.input = inputs;
  return kept;
}
