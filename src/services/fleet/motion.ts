/**
 * The one place that decides whether a vehicle moves. Speed, position and ignition are witnesses, and one that the
 * others contradict is outvoted. A fix in doubt waits for the next ones.
 */
import { distance } from 'contraflow';
import type { OperatorFunction } from 'rxjs';
import { type CleanFix, isPlaced, type Mark, markOf, round, STANDING_SPEED, seconds, TELEPORT_SPEED } from './fix.js';
import { type Follower, followVehicle, HEARD, type Heard, type Report } from './follow-vehicle.js';
import {
  BOUNCE_MS,
  claimOf,
  falseHalt,
  frozenPosition,
  ignitionBounce,
  LONG_GAP_S,
  leeway,
  measuredSpeed,
  type Past,
  PROOF_M,
  pace,
  placeOfSwitchOff,
  type Sighting,
  speedSpike,
  strayPosition,
} from './witnesses.js';

/** A speed that was outvoted is replaced by a derived one, and a wrong position by one on the way to the next. */
export interface JudgedFix extends CleanFix {
  moving: boolean;
  /** The ignition went off here, stayed off, and the vehicle stayed too. */
  switchedOff?: true;
  /** The speeds before this one were stale, so the step to it is no acceleration. */
  speedResumed?: true;
  /** The position before, unless the way from there is unknown. */
  cameFrom?: Mark;
}

interface Trail {
  /** When the position last changed. */
  changed: number;
  /** Metres a second over the last leg. */
  pace?: number;
  /** Two earlier positions, of which one is always old enough to show motion through the noise. */
  older: Mark;
  newer: Mark;
  /** Where it came to rest, or last moved. */
  halt: Mark;
  /** Since when its reported speed has been the same and unchecked. */
  steady?: Mark & { claim: number };
}

interface Track extends Past {
  moving: boolean;
  trail?: Trail;
}

interface Motion {
  track?: Track;
  waiting: Sighting[];
}

const CHECKS = [strayPosition, speedSpike, falseHalt, frozenPosition, ignitionBounce, placeOfSwitchOff];
const BASELINE_MS = 10_000;
const MEMORY_MS = 600_000;
const [SHORTEST_WAIT_MS, LONGEST_WAIT_MS] = [3000, 480_000];
const MOST_WAITING = 1024;
/** Metres a second that no receiver at rest reports. */
const DRIVING_SPEED = 5;

/** Within `radiusM` of where it halted, a change of position alone is drift. */
export function judgeMotion(radiusM: number = PROOF_M): OperatorFunction<CleanFix, JudgedFix | Heard> {
  function settle({ track, waiting }: Motion, final: boolean, report: Report<JudgedFix | Heard>): Motion {
    while (waiting.length > 0) {
      const isFinal = final || waiting.length > MOST_WAITING;
      const checked = CHECKS.reduce<Sighting[] | undefined>(
        (fixes, check) => fixes && check(track, fixes, isFinal),
        waiting,
      );
      if (!checked) {
        report.emit(HEARD);
        break;
      }
      const [judged, next] = verdict(track, checked, radiusM);
      report.emit(judged);
      [track, waiting] = [next, checked.slice(1)];
    }
    return { track, waiting };
  }

  const follower: Follower<CleanFix, Motion, JudgedFix | Heard> = {
    maxGap: (state) => (state?.waiting.length ? patience(state) : MEMORY_MS),
    lost: (state, _last, report) => (state.waiting.length > 0 ? settle(state, true, report) : undefined),
    step: (state, fix, _previous, report) =>
      settle({ track: state?.track, waiting: [...(state?.waiting ?? []), sightingOf(fix)] }, false, report),
  };
  return followVehicle('motion', follower);
}

/** Leaves out the feed's other fields, which would be stored with every waiting fix. */
function sightingOf(fix: CleanFix): Sighting {
  const { vehicle, time, lat, lon, speed, speedDerived, acceleration, ignition, jumped } = fix;
  return { vehicle, time, lat, lon, speed, speedDerived, acceleration, ignition, jumped };
}

/** How long to wait for the next fix: a little over two of the vehicle's own intervals. */
function patience({ track, waiting }: Motion): number {
  const before = waiting.at(-2) ?? track;
  const usual = before ? 2.5 * (waiting[waiting.length - 1].time - before.time) : BOUNCE_MS;
  const mayBounce = track?.ignition !== false && waiting.some(({ ignition }) => ignition === false);
  return Math.min(Math.max(usual, mayBounce ? BOUNCE_MS : SHORTEST_WAIT_MS), LONGEST_WAIT_MS);
}

function verdict(track: Track | undefined, fixes: Sighting[], radiusM: number): [JudgedFix, Track] {
  const [fix] = fixes;
  const { outvoted, ...reported } = fix;
  const here = isPlaced(fix) ? markOf(fix) : undefined;
  const leg = pace(track?.place, fix);
  const isCutOff = fix.jumped === true || (leg ?? 0) > TELEPORT_SPEED;
  const [from, trail] = isCutOff ? [] : [track?.place, track?.trail];
  const base = trail && (fix.time - trail.newer.time >= BASELINE_MS ? trail.newer : trail.older);
  const isOff = (fix.ignition ?? track?.ignition) === false;

  const { stuck, steady } = checkSteadySpeed(track?.stuck, trail?.steady, fix, isOff);
  const measured = measuredSpeed({ time: fix.time, stuck }, fix);
  const progress = pace(base, fix);
  const hasLeft = here !== undefined && trail !== undefined && distance(trail.halt, here) > radiusM;
  const wasMoving = track?.moving === true;
  const seemsToMove = progress === undefined ? wasMoving : progress >= STANDING_SPEED && (wasMoving || hasLeft);
  const moves = measured === undefined ? seemsToMove : measured >= STANDING_SPEED;
  const switchedOff = fix.ignition === false && track?.ignition !== false && staysPut(fixes, moves);
  const moving = moves && !switchedOff;

  const judged: JudgedFix = { ...reported, moving, cameFrom: from };
  if (switchedOff) judged.switchedOff = true;
  if (fix.speedDerived) {
    // Counted from the last change, so that a position which catches up is no burst of speed.
    if (here && from && trail) judged.speed = round(distance(from, here) / seconds(trail.changed, fix.time), 2);
  } else if (measured === undefined && fix.speed !== undefined) {
    judged.speed = progress === undefined ? undefined : moving ? round(progress, 2) : 0;
    judged.speedDerived = true;
  } else if (measured !== undefined && track && hasResumed(track, measured, leg, fix.time)) judged.speedResumed = true;

  // A tracker that sends the ignition only when it changes may have lost an "on".
  const ignition = fix.ignition ?? (isOff && (measured ?? 0) > DRIVING_SPEED ? undefined : track?.ignition);
  const next: Track = { time: fix.time, speed: judged.speed ?? track?.speed, moving, ignition, stuck };
  if (!here) return [judged, { ...next, place: from, trail: trail && { ...trail, steady } }];
  const rolls = !trail || fix.time - trail.newer.time >= BASELINE_MS;
  next.place = here;
  next.trail = {
    changed: trail && leg === 0 ? trail.changed : fix.time,
    pace: leg,
    older: base ?? here,
    newer: rolls ? here : trail.newer,
    halt: !trail || wasMoving || moving || hasLeft ? here : trail.halt,
    steady,
  };
  return [judged, next];
}

/** While the reported speed stays the same, each stretch that is long enough to tell is held against it. */
function checkSteadySpeed(
  wasStuck: number | undefined,
  since: Trail['steady'],
  fix: Sighting,
  isOff: boolean,
): Pick<Track, 'stuck'> & Pick<Trail, 'steady'> {
  if (fix.speed === undefined || fix.speedDerived) return { stuck: wasStuck, steady: since };
  const claim = claimOf(fix.speed);
  // A speed of 0 and an ignition that is off outvote the position.
  const isBorneOut = claim === 0 && isOff;
  const stuck = !isBorneOut && (fix.outvoted || claim === wasStuck) ? claim : undefined;
  const steady = !isBorneOut && since?.claim === claim ? since : undefined;
  if (!isPlaced(fix)) return { stuck, steady };
  const afresh = { ...markOf(fix), claim };
  if (!steady) return { stuck, steady: afresh };
  const secs = seconds(steady.time, fix.time);
  const [claimed, covered] = [claim * secs, distance(steady, fix)];
  if (secs < 5 || Math.max(claimed, covered) <= PROOF_M) return { stuck, steady };
  // In a long gap it may have stopped and set off again.
  if (secs > LONG_GAP_S && claim > 0 && covered > PROOF_M) return { stuck, steady: afresh };
  // Bends shorten the straight line, and a timestamp may be a second off.
  const agrees = Math.abs(claimed - covered) <= 0.2 * claimed + claim + 10;
  return { stuck: agrees && !fix.outvoted ? undefined : claim, steady: afresh };
}

/** Whether the speed was stuck until now, or the ground covered shows that this one was reached before. */
function hasResumed({ time, speed, stuck, trail }: Track, now: number, leg: number | undefined, at: number): boolean {
  if (stuck !== undefined) return true;
  if (speed === undefined || Math.abs(now - speed) <= leeway(seconds(time, at))) return false;
  return [trail?.pace, leg].every((seen) => seen !== undefined && 2 * Math.abs(seen - now) < Math.abs(seen - speed));
}

/** Whether the fixes after an ignition's "off" bear it out. */
function staysPut([fix, ...later]: Sighting[], moves: boolean): boolean {
  return !later.some((next) => {
    const secs = seconds(fix.time, next.time);
    const speed = pace(fix, next) ?? 0;
    return speed * secs > 2 * PROOF_M && (moves ? speed > STANDING_SPEED : secs * 1000 <= BOUNCE_MS);
  });
}
