/**
 * Cross-checks of one fix against those around it. Each takes the waiting fixes, and gives them back with the first
 * put right, or gives `undefined` if that takes a later fix. A fix whose speed, position and ignition agree never waits.
 */
import { distance } from 'contraflow';
import {
  between,
  type CleanFix,
  isPlaced,
  LONGEST_FREEZE_MS,
  type Mark,
  NOISE_M,
  STANDING_SPEED,
  seconds,
  unplaced,
} from './fix.js';

export interface CheckedFix extends CleanFix {
  /** The other readings speak against its speed. */
  outvoted?: true;
  /** How many times longer than the straight line the way here was, where only speeds could tell. */
  winding?: number;
}

/** What is believed of the fixes so far. */
export interface Past {
  time: number;
  speed?: number;
  place?: Mark;
  ignition?: boolean;
  /** A speed that the tracker repeats although the positions say otherwise. */
  stuck?: number;
}

/** `final`: no later fix is to be waited for. */
type Check = (past: Past | undefined, fixes: CheckedFix[], final: boolean) => CheckedFix[] | undefined;

/** A shorter way than this proves nothing against a speed. */
export const PROOF_M = 50;
/** In a longer time between two fixes, a vehicle may have stopped, or run an errand. */
export const LONG_GAP_S = 300;
/** An ignition that is on again this soon was never off. */
export const BOUNCE_MS = 60_000;

/** Metres a second at which a position must change from one fix to the next. */
const ROLLING_SPEED = 2;
/** With no fix before it to go by, only a speed that could raise an alert is worth a wait. */
const FIRST_DOUBT_SPEED = 25;
const PARKED_DRIFT_M = 200;
const FLICKER_MS = 5000;
const [DENSE_S, SPARSE_S] = [5, 60];
/** Times the seconds squared: the metres that speeding up and slowing down at 1.6 m/s² add to a leg. */
const SPURT = 0.4;

/** All speeds of a vehicle at rest are one claim. */
export const claimOf = (speed: number): number => (speed < STANDING_SPEED ? 0 : speed);

/** How far, in metres a second, a true speed can be from all that is known this many seconds before and after it. */
export const leeway = (secs: number): number => 3 + 1.7 * Math.sqrt(secs);

export function measuredSpeed(
  past: Past | undefined,
  { speed, speedDerived, outvoted }: CheckedFix,
): number | undefined {
  return speed === undefined || speedDerived || outvoted || claimOf(speed) === past?.stuck ? undefined : speed;
}

export function pace(from: CleanFix | Mark | undefined, to: CleanFix | Mark): number | undefined {
  return from && isPlaced(from) && isPlaced(to) ? distance(from, to) / seconds(from.time, to.time) : undefined;
}

const known = (...speeds: (number | undefined)[]): number[] => speeds.filter((speed) => speed !== undefined);
const mean = (a: number, b: number): number => (a + b) / 2;
const outvote = (fix: CheckedFix): CheckedFix => ({ ...fix, outvoted: true });
const isAt = (place: Mark, fix: CheckedFix): boolean => fix.lat === place.lat && fix.lon === place.lon;

/** The closer that the other readings agree, the less room they leave for a burst of speed between two fixes. */
function spikeMargin(secs: number, spread: number): number {
  return Math.min(leeway(secs), Math.max(leeway(1), Math.sqrt(1.4 * secs * (spread + 0.5))));
}

/** A speed that neither the speeds around it nor the ground covered bear out. */
export const speedSpike: Check = (past, fixes, final) => {
  const [fix] = fixes;
  const speed = measuredSpeed(past, fix);
  const secs = past ? seconds(past.time, fix.time) : 0;
  if (speed === undefined || Math.abs(speed - (past?.speed ?? Infinity)) <= spikeMargin(secs, 0)) return fixes;
  const standsOut = (others: number[], over: number, times = 1): boolean => {
    const [low, high] = [Math.min(...others), Math.max(...others)];
    return Math.max(speed - high, low - speed) > times * spikeMargin(over, high - low);
  };
  const before = known(past?.speed, pace(past?.place, fix));
  if (before.length > 0 ? !standsOut(before, secs) : speed < FIRST_DOUBT_SPEED) return fixes;

  const next = fixes.find((other) => other !== fix && (other.speed !== undefined || isPlaced(other)));
  if (!next && !final) return undefined;
  // The same figure again is no second piece of evidence, if the positions can be asked instead.
  const after =
    next && known(next.speed === speed && isPlaced(next) ? undefined : measuredSpeed(past, next), pace(fix, next));
  const isSpike = after
    ? standsOut([...before, ...after], Math.max(secs, seconds(fix.time, next.time)))
    : before.length > 1 && standsOut(before, secs, 2);
  return isSpike ? fixes.with(0, outvote(fix)) : fixes;
};

/** A position within its stated error of the last, or near it with speed and ignition both at rest, is the same place. */
export const drift: Check = (past, fixes) => {
  const [fix] = fixes;
  const { accuracy = 0 } = fix;
  const speed = measuredSpeed(past, fix);
  if (!past?.place || !isPlaced(fix)) return fixes;
  if (speed !== undefined && Math.max(speed, past.speed ?? 0) >= STANDING_SPEED) return fixes;
  const isOff = speed !== undefined && past.ignition === false && fix.ignition !== true;
  // Both positions may be twice their stated accuracy off.
  const radius = Math.max(accuracy > NOISE_M ? 4 * accuracy : 0, isOff ? PARKED_DRIFT_M : 0);
  if (radius === 0 || distance(past.place, fix) > radius) return fixes;
  return fixes.with(0, { ...fix, lat: past.place.lat, lon: past.place.lon });
};

/** A speed that falls to 0 while the vehicle goes on. On a dense feed that would pass for braking. */
export const falseHalt: Check = (past, fixes, final) => {
  const [fix] = fixes;
  const stands = (one: CheckedFix): boolean => (measuredSpeed(past, one) ?? Infinity) < STANDING_SPEED;
  const isAbrupt = past && (past.speed ?? 0) > ROLLING_SPEED && seconds(past.time, fix.time) <= DENSE_S;
  if (!isAbrupt || !stands(fix) || !isPlaced(fix)) return fixes;
  const proof = fixes.find((other) => !stands(other) || seconds(fix.time, other.time) >= DENSE_S);
  if (!proof) return final ? fixes : undefined;
  // Nothing stops and is rolling again within a second or two.
  const isBack = seconds(past.time, proof.time) <= 3 && (proof.speed ?? 0) >= ROLLING_SPEED;
  const goesOn = isBack || (stands(proof) && isPlaced(proof) && distance(fix, proof) > NOISE_M);
  return goesOn ? fixes.with(0, outvote(fix)) : fixes;
};

/**
 * The same position again, at speed. Only the next new position tells which is stale. If it catches up, the frozen
 * fixes are spread along the way there. If it does not, the vehicle stood.
 */
export const frozenPosition: Check = (past, fixes, final) => {
  const [fix] = fixes;
  const place = past?.place;
  if (!place || !isAt(place, fix) || (measuredSpeed(past, fix) ?? 0) < ROLLING_SPEED) return fixes;
  const next = fixes.find((other): other is CheckedFix & Mark => isPlaced(other) && !isAt(place, other));
  const run = next ? fixes.slice(0, fixes.indexOf(next)) : fixes;
  const last = run[run.length - 1];
  const mend = (change: (one: CheckedFix, at: number) => CheckedFix): CheckedFix[] =>
    fixes.map((one, at) => (at < run.length ? change(one, at) : one));
  const least = travelled(past, run, Math.min)[run.length - 1];
  const isLively = new Set(known(...run.map(({ speed }) => speed))).size > 2;

  if (next) {
    const way = travelled(past, [...run, next], mean);
    const [claimed, covered] = [way[run.length], distance(place, next)];
    const lastLeg = Math.max(last.speed ?? 0, next.speed ?? 0) * seconds(last.time, next.time);
    if (covered > 1.2 * lastLeg + NOISE_M && (isLively || covered > 0.6 * claimed)) {
      // Speeds that are far apart in time overstate a leg as often as not, so this errs on the short side.
      const winding = Math.max(1, mean(claimed, travelled(past, [...run, next], Math.min)[run.length]) / covered);
      const spread = mend((one, at) => ({ ...one, ...between(place, next, way[at] / claimed), winding }));
      return spread.with(run.length, { ...next, winding });
    }
  } else {
    const hasHalted = least < PROOF_M && (last.speed ?? Infinity) < ROLLING_SPEED;
    const isOff = !isLively && last.ignition === false && (last.speed ?? 0) >= ROLLING_SPEED;
    if (!final && !hasHalted && !isOff && last.time - fix.time < LONGEST_FREEZE_MS) return undefined;
    if (isLively && least >= PROOF_M) return mend(unplaced);
  }
  return least < PROOF_M ? fixes : mend((one) => ((one.speed ?? 0) < ROLLING_SPEED ? one : outvote(one)));
};

/** The metres up to each fix, by the speed that `overLeg` makes of those at a leg's two ends. */
function travelled(past: Past, fixes: CheckedFix[], overLeg: (from: number, to: number) => number): number[] {
  let [{ time, speed = 0 }, metres] = [past, 0];
  return fixes.map((fix) => {
    metres += overLeg(speed, fix.speed ?? speed) * seconds(time, fix.time);
    [time, speed] = [fix.time, fix.speed ?? speed];
    return metres;
  });
}

/** One position off the way, where the speeds account for the straight line past it and not for the detour. */
export const positionOutlier: Check = (past, fixes, final) => {
  const [fix] = fixes;
  const place = past?.place;
  if (!place || !isPlaced(fix)) return fixes;
  const secs = seconds(place.time, fix.time);
  const before = past.speed ?? 0;
  const speed = measuredSpeed(past, fix) ?? before;
  const leg = distance(place, fix);
  const surplus = (metres: number, other: number, over: number): number =>
    metres - 1.05 * Math.max(other, speed) * over - NOISE_M;
  const stands = Math.max(before, speed) < STANDING_SPEED;
  if (surplus(leg, before, secs) <= 0 || secs > (stands ? LONG_GAP_S : SPARSE_S)) return fixes;

  const next = fixes.find((other): other is CheckedFix & Mark => other !== fix && isPlaced(other));
  if (!next) return final || seconds(fix.time, fixes[fixes.length - 1].time) > LONG_GAP_S ? fixes : undefined;
  const [after, secsAfter] = [measuredSpeed(past, next) ?? speed, seconds(fix.time, next.time)];
  const [legAfter, direct] = [distance(fix, next), distance(place, next)];
  // Unless it was parked or cruising, a vehicle may have been faster between two fixes than at either.
  const isBeyondReach =
    surplus(leg, before, secs) > SPURT * secs ** 2 || surplus(legAfter, after, secsAfter) > SPURT * secsAfter ** 2;
  const isParked = stands && (direct <= NOISE_M || (secs <= SPARSE_S && direct < leg));
  const cruises = !stands && [before, after].every((other) => Math.abs(other - speed) <= 0.1 * speed);
  if (!isBeyondReach && !isParked && !cruises) return fixes;

  const claimed = (pick: (a: number, b: number) => number): number =>
    pick(before, speed) * secs + pick(speed, after) * secsAfter;
  const fits = direct >= 0.9 * claimed(Math.min) - NOISE_M && direct <= 1.1 * claimed(Math.max) + NOISE_M;
  if (!fits || leg + legAfter <= Math.max(direct, claimed(mean)) + PROOF_M) return fixes;
  return fixes.with(0, { ...fix, ...between(place, next, (mean(before, speed) * secs) / claimed(mean) || 0) });
};

/** An ignition that goes off with no position. One that comes while it is still off shows where that was. */
export const placeOfSwitchOff: Check = (past, fixes, final) => {
  const [fix] = fixes;
  if (fix.ignition !== false || past?.ignition === false || !past?.place || isPlaced(fix)) return fixes;
  const proof = fixes.find((other) => other.ignition || isPlaced(other) || other.time - fix.time > 2 * BOUNCE_MS);
  if (!proof) return final ? fixes : undefined;
  const stands = !proof.ignition && (measuredSpeed(past, proof) ?? 0) < STANDING_SPEED;
  return stands && isPlaced(proof) ? fixes.with(0, { ...fix, lat: proof.lat, lon: proof.lon }) : fixes;
};

/** An ignition that goes off and straight on again, as with a loose wire or a stall. */
export const ignitionBounce: Check = (past, fixes, final) => {
  const [fix] = fixes;
  if (fix.ignition !== false || past?.ignition === false) return fixes;
  const isOn = (one: CheckedFix): boolean =>
    one.ignition === true &&
    !fixes.some(({ time, ignition }) => ignition === false && time > one.time && time - one.time <= FLICKER_MS);
  const proof = fixes.find((one) => one.time - fix.time >= BOUNCE_MS || isOn(one));
  if (!proof) return final || !past ? fixes : undefined;
  if (!isOn(proof) || proof.time - fix.time > BOUNCE_MS) return fixes;
  // It is the "on" that bounced, if that does not last.
  const isDense = proof.time - fixes[fixes.indexOf(proof) - 1].time <= FLICKER_MS;
  if (!final && isDense && fixes[fixes.length - 1].time - proof.time < FLICKER_MS) return undefined;
  return fixes.with(0, { ...fix, ignition: true });
};
