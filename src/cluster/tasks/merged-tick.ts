import type { Tick } from '../../storage/entries.js';
import { isFiniteSource, isPosted } from '../../workflow/connectors.js';
import type { Plan } from '../../workflow/plan.js';
import type { SequencerSummary } from '../formats.js';

/**
 * Each zone's reader ticks for its own sources, and any node may take HTTP requests. This gives the tick that a single
 * reader of them all would have written. `heard` are the sources that gave records since the last tick.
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

/** Twice the time between a quiet reader's ticks. */
const QUIET_TICK_MS = 2000;
