// Turns a raw feed into one that the other services can trust. Each fix that it drops is counted under a reason.
import {
  defineService,
  distance,
  keyedProcess,
  type ProcessContext,
  param,
  paramSchema,
  toMilliseconds,
  type VehicleFix,
} from 'contraflow';
import type { OperatorFunction } from 'rxjs';
import {
  type CleanFix,
  isPlaced,
  KMH_PER_MPS,
  LONGEST_FREEZE_MS,
  type Mark,
  type Placed,
  round,
  STANDING_SPEED,
  seconds,
  unplaced,
  vehicleOf,
} from './fleet/fix.js';

const MEMORY = toMilliseconds('1h');

const settings = paramSchema({
  maxSpeedKmh: param.number({ default: 250, min: 1 }),
  toleranceM: param.number({ default: 100, min: 0 }),
  recoverAfter: param.number({ default: 3, min: 2, integer: true }),
  delay: param.duration('15s', { min: '1ms' }),
  deriveWithin: param.duration('5m'),
});

export default defineService({
  version: '1',
  key: vehicleOf,
  params: settings,
  pipeline: (fixes$, { params }) => {
    const maxSpeed = params.maxSpeedKmh / KMH_PER_MPS;
    return fixes$.pipe(
      possibleFixes('possible', maxSpeed),
      inOrder('order', params.delay),
      reachableFixes('position', { ...params, maxSpeed }),
    );
  },
});

/** `maxSpeed` is in metres a second. */
type Limits = ReturnType<typeof settings> & { maxSpeed: number };

interface Position extends Mark {
  accuracy?: number;
  /** When a position was first given that has been repeated since, with nothing to say that the vehicle stood. */
  since?: number;
}

interface Trust {
  trusted: Position;
  /** The latest in a run of positions that agree with each other, and not with the trusted one. */
  rival?: Position;
  run: number;
}

/** A coarse position counts only once there has been no good one for this long. */
const COARSE_AFTER_MS = 300_000;

/** Drops the fixes that are wrong whatever came before them. It runs first, so that they set no clock or order. */
function possibleFixes(name: string, maxSpeed: number): OperatorFunction<VehicleFix, VehicleFix> {
  return keyedProcess<VehicleFix, never, VehicleFix>(name, {
    onRecord(fix, context) {
      if (fix.lat === 0 && fix.lon === 0) return context.skip('position 0/0');
      if (Math.abs(fix.lat ?? 0) > 90 || Math.abs(fix.lon ?? 0) > 180) return context.skip('position off the globe');
      if (fix.speed === undefined) return context.emit(fix);
      if (fix.speed > maxSpeed) return context.skip('impossible speed');
      // Phones say -1 for an unknown speed.
      const { speed, ...rest } = fix;
      context.emit(Number.isFinite(speed) && speed >= 0 ? fix : rest);
    },
  });
}

/** Drops positions that the vehicle cannot have reached, withholds coarse ones, and derives missing speeds. It needs fixes in order. */
function reachableFixes(name: string, limits: Limits): OperatorFunction<VehicleFix, CleanFix> {
  const errorOf = ({ accuracy = 0 }: Position): number => (accuracy > limits.toleranceM ? accuracy : 0);
  const reaches = (from: Position, to: Position): boolean =>
    distance(from, to) <=
    limits.maxSpeed * seconds(from.since ?? from.time, to.time) + limits.toleranceM + errorOf(from);
  /** A stated accuracy holds about two times in three, so it takes twice that to show a move. */
  const provesMove = (from: Position, to: Position): boolean =>
    to.time - from.time >= COARSE_AFTER_MS && distance(from, to) > 2 * (errorOf(from) + errorOf(to));

  function positionOf(fix: Placed, before: Position | undefined): Position {
    const { time, lat, lon, accuracy, speed = Infinity } = fix;
    const mayBeFrozen =
      before?.lat === lat && before.lon === lon && (speed >= STANDING_SPEED || before.since !== undefined);
    const since = mayBeFrozen ? Math.max(before.since ?? before.time, time - LONGEST_FREEZE_MS) : undefined;
    return { time, lat, lon, accuracy, since };
  }

  function withSpeed(fix: Placed, from: Position | undefined): CleanFix {
    if (fix.speed !== undefined || !from || errorOf(from) > 0 || fix.time - from.time > limits.deriveWithin) return fix;
    const speed = distance(from, fix) / seconds(from.since ?? from.time, fix.time);
    return speed <= limits.maxSpeed ? { ...fix, speed: round(speed, 2), speedDerived: true } : fix;
  }

  return keyedProcess<VehicleFix, Trust, CleanFix>(name, {
    ttl: MEMORY,
    onRecord(fix, context) {
      if (!isPlaced(fix)) return context.emit(fix);
      const { state } = context;
      const here = positionOf(fix, state?.trusted);
      if (errorOf(here) > 0 && !(state && provesMove(state.trusted, here))) {
        context.state = state ? { ...state } : { trusted: here, run: 0 };
        return context.emit(unplaced(fix));
      }
      let from = state?.trusted;
      if (state && !reaches(state.trusted, here)) {
        from = state.rival && reaches(state.rival, here) ? state.rival : undefined;
        const run = from ? state.run + 1 : 1;
        // A long enough run shows that the trusted position was the wrong one.
        if (run < limits.recoverAfter) {
          context.state = { trusted: state.trusted, rival: here, run };
          return context.skip('impossible jump');
        }
      }
      context.state = { trusted: here, run: 0 };
      context.emit(withSpeed(from === state?.trusted ? fix : { ...fix, jumped: true }, from));
    },
  });
}

interface Held {
  fix: VehicleFix;
  /** On the fleet's clock. */
  due: number;
}

interface Queue {
  /** By time. */
  held: Held[];
  /** The times of the last fixes to leave, which tell a repeat from a late fix. */
  gone: number[];
  /** The last of those, and the last word on the ignition among them. */
  last?: VehicleFix;
  ignition?: boolean;
  /** On the fleet's clock. */
  pausedUntil?: number;
}

type Context = ProcessContext<Queue, VehicleFix>;

const EMPTY: Queue = { held: [], gone: [] };
const REMEMBERED_TIMES = 32;
const MOST_HELD = 4096;
const GAP_MS = 120_000;
const UNHEARD_M = 200;

/**
 * Emits a vehicle's fixes in rising order of time, each time once. A fix that was on time leaves as the watermark
 * reaches it, so the wait makes it late for no window further on. `delay` is the wait of a fix that is already behind
 * the fleet's clock.
 */
function inOrder(name: string, delay: number): OperatorFunction<VehicleFix, VehicleFix> {
  function release(queue: Queue, count: number, context: Context): void {
    const { held, gone, pausedUntil } = queue;
    const times = [...gone];
    let { ignition } = queue;
    for (const { fix } of held.slice(0, count)) {
      context.emit(fix, fix.time);
      times.push(fix.time);
      ignition = fix.ignition ?? ignition;
    }
    const rest = held.slice(count);
    const last = held[count - 1]?.fix ?? queue.last;
    context.state = { held: rest, gone: times.slice(-REMEMBERED_TIMES), last, ignition, pausedUntil };
    const forgetAt = Math.max(times[times.length - 1], context.ended ? context.time : context.horizon) + MEMORY;
    wakeAt(rest.length > 0 ? rest.reduce((first, { due }) => Math.min(first, due), Infinity) : forgetAt, context);
  }

  function add(fix: VehicleFix, context: Context): void {
    const state = context.state ?? EMPTY;
    const { held, gone } = state;
    const before = held.findLastIndex((other) => other.fix.time <= fix.time);
    if (held[before]?.fix.time === fix.time) {
      context.state = { ...state, held: held.with(before, { ...held[before], fix: merged(held[before].fix, fix) }) };
      context.skip('duplicate');
      return;
    }
    if (fix.time <= (gone.at(-1) ?? -Infinity)) {
      const { vehicle, time, ignition = state.ignition } = fix;
      // Its twin has left, so the news of the ignition follows on its own.
      if (time === gone.at(-1) && ignition !== state.ignition) add({ vehicle, time: time + 1, ignition }, context);
      else if (gone.includes(time)) context.skip('duplicate');
      else context.divert('late', fix);
      return;
    }
    const behind = fix.time <= context.watermark;
    const due = behind ? context.watermark + delay : fix.time;
    const all = held.toSpliced(before + 1, 0, { fix, due });
    const pause = delay * pauseAfter(fix, state, before, context);
    const pausedUntil = pause > 0 ? Math.max(fix.time, context.horizon) + pause : state.pausedUntil;
    const queue = { held: all, gone, last: state.last, ignition: state.ignition, pausedUntil };
    const overtaken = behind ? all.findLastIndex((other) => other.fix.time <= fix.time - delay) + 1 : 0;
    const leaving = Math.max(overtaken, all.length - MOST_HELD);
    if (leaving > 0) release(queue, leaving, context);
    else {
      context.state = queue;
      if (due < (context.nextTimer ?? Infinity)) wakeAt(due, context);
    }
  }

  return keyedProcess<VehicleFix, Queue, VehicleFix>(name, {
    onRecord: add,
    onTimer(context) {
      const queue = context.state ?? EMPTY;
      // Forgotten by a timer, as a time to live could take fixes that still wait.
      if (queue.held.length === 0) context.state = undefined;
      else if (queue.pausedUntil !== undefined && queue.pausedUntil > context.horizon)
        wakeAt(queue.pausedUntil, context);
      else release(queue, queue.held.findLastIndex(({ due }) => due <= context.horizon) + 1, context);
    },
  });
}

/** For how many delays nothing leaves after this fix, because stored ones may be on their way. */
function pauseAfter(fix: VehicleFix, { held, gone, last }: Queue, before: number, context: Context): number {
  const [previous = fix, next] = [held[before]?.fix ?? last, held[before + 1]?.fix];
  const gap = fix.time - previous.time;
  if (next) {
    // An upload that has much left to fill may come in batches.
    return fix.time > context.horizon ? 0 : Math.max(gap, next.time - fix.time) > GAP_MS ? 4 : 1;
  }
  // A wait makes a fix late for windows further on, so it takes a live vehicle that has driven on unheard.
  const interval = previous.time - (held[before - 1]?.fix.time ?? gone.at(before < 0 ? -2 : -1) ?? -Infinity);
  if (gap <= Math.max(GAP_MS, 4 * interval) || context.present - fix.time > GAP_MS) return 0;
  return isPlaced(previous) && isPlaced(fix) && distance(previous, fix) > UNHEARD_M ? 1 : 0;
}

/** Trackers send an event, such as the ignition going off, with the time of the fix before. It adds to that fix. */
function merged(first: VehicleFix, second: VehicleFix): VehicleFix {
  const { lat, lon, accuracy, speed, heading, ...sensors } = second;
  return { ...second, ...first, ...sensors };
}

function wakeAt(time: number, context: Context): void {
  context.clearTimer();
  context.setTimer(time);
}
