/**
 * Follows one vehicle from fix to fix, on the vehicle's own clock. The watermark only says that a vehicle has gone,
 * counted from when it was last heard, so a vehicle that runs behind loses nothing.
 */

import { keyedProcess, type ProcessContext, type VehicleFix } from 'contraflow';
import type { OperatorFunction } from 'rxjs';
import type { CleanFix } from './fix.js';

export type Report<Out> = Pick<ProcessContext<unknown, Out>, 'emit' | 'skip' | 'warn'>;

/** Stands in for a fix that an earlier step holds back, so that its vehicle does not count as silent. */
export const HEARD = 'heard';
export type Heard = typeof HEARD;

export interface Follower<Fix, State, Out> {
  /** `previous` is absent for a vehicle that is new or was lost. */
  step(state: State | undefined, fix: Fix, previous: Fix | undefined, report: Report<Out>): State | undefined;
  /** The longest silence, in milliseconds, that this state bridges. */
  maxGap(state: State | undefined): number;
  /** A gap between two fixes counts only as far as the runtime was listening. Left out: all of it does. */
  excusesOutages?: boolean;
  /** The silence is longer, or the input has ended. A state that it returns must bridge a longer gap. */
  lost(state: State, last: Fix, report: Report<Out>, ended: boolean): State | undefined;
}

interface Followed<Fix, State> {
  last: Fix;
  /** On the fleet's clock. */
  heard: number;
  state: State | undefined;
  /** A fix from the future. It waits for the next, which shows whether the vehicle's clock is fast or the fix is wrong. */
  early?: Fix;
}

/** Trackers' clocks are often a little fast. */
const EARLY_MS = 30_000;

/** Keeps the fixes that a service can use, and counts the others under `reason`. */
export function usable(reason: string, test: (fix: CleanFix) => boolean): OperatorFunction<CleanFix, CleanFix> {
  return keyedProcess<CleanFix, never, CleanFix>(reason, {
    onRecord: (fix, context) => (test(fix) ? context.emit(fix) : context.skip(reason)),
  });
}

export function followVehicle<Fix extends VehicleFix, State, Out>(
  name: string,
  follower: Follower<Fix, State, Out>,
): OperatorFunction<Fix | Heard, Out> {
  type Known = Followed<Fix, State>;
  type Context = ProcessContext<Known, Out>;

  /** The shortest silence that loses the vehicle. */
  const gapOf = ({ state }: Known): number => follower.maxGap(state) + 1;

  function afterSilence(known: Known, silence: number, context: Context): Known | undefined {
    if (silence <= follower.maxGap(known.state)) return known;
    const state = known.state && follower.lost(known.state, known.last, context, silence === Infinity);
    return state && silence <= follower.maxGap(state) ? { ...known, state } : undefined;
  }

  function follow(before: Known | undefined, fix: Fix, context: Context, now = context.horizon): Known {
    const since = before?.last.time ?? fix.time;
    const gap = follower.excusesOutages ? context.listened(since, fix.time) : fix.time - since;
    const known = before && afterSilence(before, gap, context);
    const state = follower.step(known?.state, fix, known?.last, context);
    return { last: fix, heard: Math.max(fix.time, now), state };
  }

  function keep(known: Known | undefined, context: Context, deadline = known && known.heard + gapOf(known)): void {
    context.state = known;
    // A timer that comes too early is set again when it fires, which spares moving it for every fix.
    if (deadline === undefined || deadline >= (context.nextTimer ?? Infinity)) return;
    context.clearTimer();
    context.setTimer(deadline);
  }

  return keyedProcess<Fix | Heard, Known, Out>(name, {
    onRecord(fix, context) {
      let { state: known } = context;
      if (fix === HEARD) {
        return keep(known && { ...known, heard: Math.max(known.heard, context.time, context.horizon) }, context);
      }
      if (known && (fix.time <= known.last.time || fix.time === known.early?.time)) return context.skip('out of order');
      if (known?.early && fix.time > known.early.time) known = follow(known, known.early, context);
      else if (known?.early) context.skip('ahead of its time');
      else if (known && fix.time > context.present + EARLY_MS && known.heard <= context.present) {
        return keep({ ...known, heard: Math.max(known.heard, context.horizon), early: fix }, context);
      }
      keep(follow(known, fix, context), context);
    },
    onTimer(context) {
      const { time, horizon, ended, state: before } = context;
      if (!before) return;
      const heard = before.early && before.early.time <= horizon ? follow(before, before.early, context, time) : before;
      const known = afterSilence(heard, ended ? Infinity : context.listened(heard.heard, time), context);
      if (!known || known.heard + gapOf(known) > time) return keep(known, context);
      // An outage has taken up some of the wait.
      keep(known, context, horizon + Math.max(0, gapOf(known) - context.listened(known.heard, horizon)));
    },
  });
}
