import { distance, keyedProcess, type VehicleFix } from 'contraflow';
import type { OperatorFunction } from 'rxjs';
import { type CleanFix, isPlaced, type Mark, type Placed, round, STANDING_SPEED, seconds, unplaced } from './fix.js';

export interface Limits {
  /** Metres a second. */
  maxSpeed: number;
  toleranceM: number;
  recoverAfter: number;
  deriveWithin: number;
  ttl: number;
}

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

/** A position that freezes for longer than this, and then catches up, is a jump like any other. */
const LONGEST_FREEZE_MS = 900_000;
/** A coarse position counts only once there has been no good one for this long. */
const COARSE_AFTER_MS = 300_000;

/** Drops the fixes that are wrong whatever came before them. It runs first, so that they set no clock or order. */
export function possibleFixes(name: string, maxSpeed: number): OperatorFunction<VehicleFix, VehicleFix> {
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
export function reachableFixes(name: string, limits: Limits): OperatorFunction<VehicleFix, CleanFix> {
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
    ttl: limits.ttl,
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
