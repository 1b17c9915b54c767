import { distance, keyedProcess, type VehicleFix } from 'contraflow';
import type { OperatorFunction } from 'rxjs';
import { type CleanFix, isPlaced, type Placed, round, seconds } from './fix.js';

export interface Limits {
  /** Metres a second. */
  maxSpeed: number;
  toleranceM: number;
  recoverAfter: number;
  deriveWithin: number;
  ttl: number;
}

interface Position {
  time: number;
  lat: number;
  lon: number;
}

interface Trust {
  trusted: Position;
  /** The latest in a run of positions that agree with each other, and not with the trusted one. */
  rival?: Position;
  run: number;
}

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

/** Drops positions that the vehicle cannot have reached, and derives missing speeds. It needs fixes in order. */
export function reachableFixes(name: string, limits: Limits): OperatorFunction<VehicleFix, CleanFix> {
  const reaches = (from: Position, to: Position): boolean =>
    distance(from, to) <= limits.maxSpeed * seconds(from.time, to.time) + limits.toleranceM;

  function withSpeed(fix: Placed, from: Position | undefined): CleanFix {
    if (fix.speed !== undefined || !from || fix.time - from.time > limits.deriveWithin) return fix;
    const speed = distance(from, fix) / seconds(from.time, fix.time);
    return speed <= limits.maxSpeed ? { ...fix, speed: round(speed, 2), speedDerived: true } : fix;
  }

  return keyedProcess<VehicleFix, Trust, CleanFix>(name, {
    ttl: limits.ttl,
    onRecord(fix, context) {
      if (!isPlaced(fix)) return context.emit(fix);
      const here = { time: fix.time, lat: fix.lat, lon: fix.lon };
      const { state } = context;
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
      context.emit(withSpeed(fix, from));
    },
  });
}
