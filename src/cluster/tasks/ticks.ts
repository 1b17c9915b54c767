import type { Cut } from '../../runtime/executor/epochs.js';
import { EntryCursor, EntryKind, type Tick } from '../../storage/entries.js';
import { isFiniteSource, isPosted } from '../../workflow/connectors.js';
import type { Plan } from '../../workflow/plan.js';
import type { SequencerSummary } from '../formats.js';

/** Makes a journal that many nodes have written read as if one machine had written it. */

/** Twice the time between a quiet reader's ticks. */
const QUIET_TICK_MS = 2000;

export class TickMerger {
  /** The sources that sent messages since the last tick. */
  private readonly heard = new Set<number>();

  constructor(private readonly known: Pick<SequencerSummary, 'sources' | 'wall'>) {}

  /** Alters the cut, which must be the next one. */
  merge(cut: Cut, plan: Plan): void {
    const { known, heard } = this;
    const live = new Set(
      Object.keys(plan.spec.sources).flatMap((name) => (isFiniteSource(plan.spec.sources[name]) ? [] : plan.ids[name])),
    );
    for (const entry = new EntryCursor(cut.entries); entry.next(); ) {
      if (entry.kind !== EntryKind.message || !live.has(entry.source)) continue;
      heard.add(entry.source);
      // Any node may write a message just behind a tick that it has not seen, and on arrival time that would be late.
      if (entry.arrival < known.wall) entry.arrival = known.wall;
    }
    if (!cut.tick) return;
    cut.tick = mergedTick(known, cut.tick, heard, plan);
    heard.clear();
  }
}

/**
 * Each zone's reader ticks for its own sources, and any node may take HTTP requests. This gives the tick that a single
 * reader of them all would have written. `heard` are the sources that sent messages since the last tick.
 */
export function mergedTick(
  known: Pick<SequencerSummary, 'sources' | 'wall'>,
  tick: Tick,
  heard: Set<number>,
  plan: Plan,
): Tick {
  const wall = Math.max(known.wall, tick.wall);
  const sources: SequencerSummary['sources'] = {};
  const merged: Tick = { wall, sources: {} };
  for (const [name, spec] of Object.entries(plan.spec.sources)) {
    const { idleTimeout } = spec;
    const id = plan.ids[name];
    const before = known.sources[id] ?? { activity: 'active', toldAt: wall, heardAt: wall };
    const told = tick.sources[id];
    const source = {
      ...before,
      ...(told && { activity: told.activity, toldAt: wall }),
      ...(heard.has(id) && { heardAt: wall }),
    };
    sources[id] = source;
    let { activity } = source;
    if (isPosted(spec)) activity = wall - source.heardAt < idleTimeout ? 'active' : 'idle';
    // A site that is cut off must not hold the others' windows open. A file's reader is silent only while it waits.
    else if (!isFiniteSource(spec) && wall - source.toldAt > idleTimeout + QUIET_TICK_MS) activity = 'offline';
    merged.sources[id] = told?.unlinked ? { activity, unlinked: true } : { activity };
  }
  Object.assign(known, { sources, wall });
  return merged;
}
