import { threadId } from 'node:worker_threads';
import { preciseNow } from '../../telemetry/tracing.js';
import type { Traced, Visit } from '../../telemetry/visits.js';
import type { Batch } from '../engine/batch.js';
import type { Outcome } from '../engine/outcome.js';

/** Call it as a node starts on its input, and call what it gives with the outcome. */
export function timeVisits(
  traced: Traced,
  { name, kind }: { name: string; kind: string },
  input: Batch,
): (outcome: Outcome) => Visit[] {
  const start = preciseNow();
  const batch = input.length;
  const present = traced.map((entry) => ({ entry, count: countOf(input, entry[0]) })).filter(({ count }) => count > 0);
  return (outcome) =>
    present.map(({ entry, count }) => {
      const visit = { ...visitOf(entry, name, start, outcome), batch, in: count };
      return kind === 'sink' ? { ...visit, action: 'encode', out: count - visit.deadLetters } : visit;
    });
}

export function decodeVisits(
  traced: Traced,
  sources: ReadonlyMap<number, { name: string }>,
  decoded: ReadonlyMap<number, { outcome: Outcome }>,
  start: number,
): Visit[] {
  return traced.flatMap((entry): Visit[] => {
    const [source, result] = [sources.get(entry[2]), decoded.get(entry[2])];
    return source && result ? [{ ...visitOf(entry, source.name, start, result.outcome), action: 'decode' }] : [];
  });
}

function visitOf([seq, traceparent]: Traced[number], node: string, start: number, outcome: Outcome): Visit {
  return {
    seq,
    traceparent,
    node,
    action: 'process',
    start,
    end: preciseNow(),
    thread: threadId,
    batch: outcome.tally.in,
    in: 1,
    out: [...outcome.outputs.values()].reduce((sum, batch) => sum + countOf(batch, seq), 0),
    deadLetters: outcome.letters.filter(([id]) => Number.parseInt(id, 10) === seq).length,
  };
}

/** A batch is in path order, and a path starts with its message's place in the journal. */
function countOf(batch: Batch, seq: number): number {
  let [low, high] = [0, batch.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (batch.seq(middle) < seq) low = middle + 1;
    else high = middle;
  }
  while (high < batch.length && batch.seq(high) === seq) high++;
  return high - low;
}
