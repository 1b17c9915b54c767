/** What a worker keeps of its nodes' output for those who look in. Nothing here may slow or fail an epoch. */

import { threadId } from 'node:worker_threads';
import { preciseNow, type Traced, type Visit } from '../../telemetry/tracing.js';
import type { Topology } from '../../workflow/topology.js';
import { Batch, type PackedBatch } from '../engine/batch.js';
import { MAIN_OUTPUT, type Outcome } from '../engine/outcome.js';
import { pack } from '../engine/plain-data.js';
import type { EpochReport, NodeOutput } from './exchange.js';

const RECENT_RECORDS = 256;
/** For each watched output, and also the most that one epoch can give. */
const WATCHED_PER_SECOND = 5000;
const WEIGH_EVERY_MS = 1000;

/** The last batches of one output, by reference. */
class Trail {
  readonly batches: Batch[] = [];
  private records = 0;
  private allowance = WATCHED_PER_SECOND;
  private allowedAt = 0;

  add(batch: Batch): void {
    // A large batch that is held on to would outlive the young generation.
    const kept = batch.length > 2 * RECENT_RECORDS ? tail(batch, RECENT_RECORDS) : batch;
    this.batches.push(kept);
    this.records += kept.length;
    while (this.records - this.batches[0].length >= RECENT_RECORDS) {
      this.records -= this.batches[0].length;
      this.batches.shift();
    }
  }

  /** How many of so many records a watcher may have now. */
  allow(wanted: number): number {
    const now = performance.now();
    const earned = ((now - this.allowedAt) * WATCHED_PER_SECOND) / 1000;
    const allowance = Math.min(WATCHED_PER_SECOND, this.allowance + earned);
    const allowed = Math.min(wanted, Math.floor(allowance));
    this.allowance = allowance - allowed;
    this.allowedAt = now;
    return allowed;
  }
}

function tail(batch: Batch, records: number): Batch {
  return batch.slice(Math.max(0, batch.length - records), batch.length);
}

/** Records that stay on one worker may hold what cannot cross threads, such as a function. */
function packed(batch: Batch): PackedBatch | undefined {
  try {
    return batch.length > 0 ? batch.pack() : undefined;
  } catch {
    return undefined;
  }
}

export class Probe {
  private readonly trails = new Map<number, Map<string, Trail>>();
  private readonly weighedAt = new Map<number, number>();

  keepOnly(topology: Topology): void {
    for (const node of this.trails.keys()) if (!topology.has(node)) this.trails.delete(node);
  }

  /** Puts a copy in the report if the output is among those watched. */
  note(node: number, output: string, batch: Batch, watched: NodeOutput[] | undefined, report: EpochReport): void {
    if (batch.length === 0) return;
    const trail = this.trail(node, output);
    trail.add(batch);
    if (!watched?.some((other) => other.node === node && other.output === output)) return;
    const shown = packed(tail(batch, trail.allow(batch.length)));
    report.tapped = [...(report.tapped ?? []), { node, output, batch: shown, emitted: batch.length }];
  }

  /** Weighs one record of each node a second, as it would cross to another worker, and reports that with the keys. */
  sample(node: number, { outputs }: Outcome, keys: string[] | undefined, report: EpochReport): void {
    const output = outputs.get(MAIN_OUTPUT);
    let bytes: number | undefined;
    if (output?.length && performance.now() - (this.weighedAt.get(node) ?? -Infinity) >= WEIGH_EVERY_MS) {
      this.weighedAt.set(node, performance.now());
      bytes = pack([output.value(0)]).length;
    }
    if (bytes !== undefined || keys) report.samples = [...(report.samples ?? []), { node, bytes, keys }];
  }

  recent(node: number, output: string): PackedBatch | undefined {
    const all = new Batch();
    for (const batch of this.trails.get(node)?.get(output)?.batches ?? []) {
      for (let row = 0; row < batch.length; row++) all.copy(batch, row);
    }
    return packed(tail(all, RECENT_RECORDS));
  }

  private trail(node: number, output: string): Trail {
    let outputs = this.trails.get(node);
    if (!outputs) {
      outputs = new Map();
      this.trails.set(node, outputs);
    }
    let trail = outputs.get(output);
    if (!trail) {
      trail = new Trail();
      outputs.set(output, trail);
    }
    return trail;
  }
}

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
