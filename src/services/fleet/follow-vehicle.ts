/**
 * The rule: what happens to a vehicle is judged on its own clock, from one fix to the next. The fleet's clock only
 * says that a vehicle has gone, counted from when it was last heard, so a vehicle that runs behind loses nothing.
 */
import { keyedProcess, type ProcessContext, type VehicleFix } from 'contraflow';
import type { OperatorFunction } from 'rxjs';

export interface Report<Out> {
  emit(result: Out): void;
  skip(reason: string): void;
}

export interface Follower<Fix, State, Out> {
  /** `previous` is absent for a vehicle that is new or was lost. */
  step(state: State | undefined, fix: Fix, previous: Fix | undefined, report: Report<Out>): State | undefined;
  /** The longest silence, in milliseconds, that this state bridges. */
  maxGap(state: State | undefined): number;
  /** The silence is longer, or the input has ended. A state that it returns must bridge a longer gap. */
  lost(state: State, last: Fix, report: Report<Out>, ended: boolean): State | undefined;
}

interface Followed<Fix, State> {
  last: Fix;
  /** On the fleet's clock. */
  heard: number;
  state: State | undefined;
}

/** Keeps the fixes that a service can use, and counts the others under `reason`. */
export function usable<In, Fix extends In>(reason: string, test: (fix: In) => fix is Fix): OperatorFunction<In, Fix> {
  return keyedProcess<In, never, Fix>(reason, {
    onRecord: (fix, context) => (test(fix) ? context.emit(fix) : context.skip(reason)),
  });
}

export function followVehicle<Fix extends VehicleFix, State, Out>(
  name: string,
  follower: Follower<Fix, State, Out>,
): OperatorFunction<Fix, Out> {
  type Known = Followed<Fix, State>;
  type Context = ProcessContext<Known, Out>;

  function afterSilence(known: Known, silence: number, context: Context): Known | undefined {
    if (silence <= follower.maxGap(known.state)) return known;
    const state = known.state && follower.lost(known.state, known.last, context, silence === Infinity);
    return state && silence <= follower.maxGap(state) ? { ...known, state } : undefined;
  }

  function keep(known: Known | undefined, context: Context): void {
    context.state = known;
    if (!known) return;
    // A timer that comes too early is set again when it fires, which spares moving it for every fix.
    const deadline = known.heard + follower.maxGap(known.state) + 1;
    if (deadline >= (context.timers[0] ?? Infinity)) return;
    context.clearTimer();
    context.setTimer(deadline);
  }

  return keyedProcess<Fix, Known, Out>(name, {
    onRecord(fix, context) {
      const { state: before } = context;
      if (before && fix.time <= before.last.time) return context.skip('out of order');
      const known = before && afterSilence(before, fix.time - before.last.time, context);
      const state = follower.step(known?.state, fix, known?.last, context);
      keep({ last: fix, heard: Math.max(fix.time, context.watermark), state }, context);
    },
    onTimer(context) {
      const { state: known } = context;
      if (known) keep(afterSilence(known, context.ended ? Infinity : context.time - known.heard, context), context);
    },
  });
}
