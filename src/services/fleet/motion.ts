/**
 * Decides whether a vehicle moves, for all the fleet services. It compares speed, position and ignition, and one that
 * the other two contradict is outvoted. A fix in doubt waits for the next ones.
 */

import { distance } from 'contraflow';
import type { OperatorFunction } from 'rxjs';
import {
  BOUNCE_MS,
  type CheckedFix,
  claimOf,
  drift,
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
  positionOutlier,
  speedSpike,
} from './cross-checks.js';
import { type CleanFix, isPlaced, type Mark, markOf, round, STANDING_SPEED, seconds, TELEPORT_SPEED } from './fix.js';
import { type Follower, followVehicle, HEARD, type Heard, type Report } from './follow-vehicle.js';

/** A speed that was outvoted is replaced by a derived one, and a wrong position by one on the way to the next. */
export interface JudgedFix extends CleanFix, Pick<CheckedFix, 'winding'> {
  moving: boolean;
  /** The ignition went off here, stayed off, and the vehicle stayed too. */
  switchedOff?: boolean;
  /** The speeds before this one were stale, so the step to it is no acceleration. */
  speedResumed?: boolean;
  /** The position before, unless the way from there is unknown. */
  cameFrom?: Mark;
}

/** Its marks are all absent until there is a position, and after a jump. */
interface Track extends Past {
  moving: boolean;
  /** When the position last changed. */
  changed: number;
  /** Metres a second over the last leg. */
  pace?: number;
  /** Two earlier positions, of which one is always old enough to show motion through the noise. */
  older?: Mark;
  newer?: Mark;
  /** Where it came to rest, or last moved. */
  halt?: Mark;
  /** The speed that it last reported, and since when that has been the same and unchecked. */
  claim?: number;
  steady?: Mark;
}

interface Motion {
  track?: Track;
  waiting: CheckedFix[];
}

const CHECKS = [drift, positionOutlier, speedSpike, falseHalt, frozenPosition, ignitionBounce, placeOfSwitchOff];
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
      const checked = CHECKS.reduce<CheckedFix[] | undefined>(
        (fixes, check) => fixes && check(track, fixes, isFinal),
        waiting,
      );
      if (!checked) {
        report.emit(HEARD);
        break;
      }
      const [judged, next] = judge(track, checked, radiusM);
      report.emit(judged);
      [track, waiting] = [next, checked.slice(1)];
    }
    return { track, waiting };
  }

  const follower: Follower<CleanFix, Motion, JudgedFix | Heard> = {
    maxGap: (state) => (state?.waiting.length ? patience(state) : MEMORY_MS),
    lost: (state, _last, report) => (state.waiting.length > 0 ? settle(state, true, report) : undefined),
    step: (state, fix, _previous, report) =>
      settle({ track: state?.track, waiting: state?.waiting.length ? [...state.waiting, fix] : [fix] }, false, report),
  };
  return followVehicle('motion', follower);
}

/** How long to wait for the next fix: a little over two of the vehicle's own intervals. */
function patience({ track, waiting }: Motion): number {
  const before = waiting.at(-2) ?? track;
  const usual = before ? 2.5 * (waiting[waiting.length - 1].time - before.time) : BOUNCE_MS;
  const mayBounce = track?.ignition !== false && waiting.some(({ ignition }) => ignition === false);
  return Math.min(Math.max(usual, mayBounce ? BOUNCE_MS : SHORTEST_WAIT_MS), LONGEST_WAIT_MS);
}

// It runs for every fix in five services, so it writes its objects out: a spread costs several times as much.
function judge(before: Track | undefined, fixes: CheckedFix[], radiusM: number): [JudgedFix, Track] {
  const [fix] = fixes;
  const { time } = fix;
  const here = isPlaced(fix) ? markOf(fix) : undefined;
  const leg = pace(before?.place, fix);
  const isCutOff = !before || fix.jumped || (leg ?? 0) > TELEPORT_SPEED;
  const track = isCutOff ? withoutMarks(before, time) : before;
  const isOff = (fix.ignition ?? track.ignition) === false;
  const { stuck, claim, steady } = checkSteadySpeed(track, fix, here, isOff);
  const measured = measuredSpeed({ time, stuck }, fix);

  const rolls = !track.newer || time - track.newer.time >= BASELINE_MS;
  const base = rolls ? track.newer : track.older;
  const progress = measured === undefined ? pace(base, fix) : undefined;
  const hasLeft = track.moving || !track.halt || (here !== undefined && distance(track.halt, here) > radiusM);
  const seemsToMove = progress === undefined ? track.moving : progress >= STANDING_SPEED && hasLeft;
  const moves = measured === undefined ? seemsToMove : measured >= STANDING_SPEED;
  const switchedOff = fix.ignition === false && track.ignition !== false && staysPut(fixes, moves);
  const moving = moves && !switchedOff;

  let speed = fix.speed;
  if (fix.speedDerived) {
    // Counted from the last change, so that a position which catches up is no burst of speed.
    if (here && track.place) speed = round(distance(track.place, here) / seconds(track.changed, time), 2);
  } else if (speed !== measured) speed = progress && (moving ? round(progress, 2) : 0);

  const judged: JudgedFix = {
    vehicle: fix.vehicle,
    time,
    lat: fix.lat,
    lon: fix.lon,
    speed,
    speedDerived: (speed !== undefined && measured === undefined) || undefined,
    acceleration: fix.acceleration,
    ignition: fix.ignition,
    jumped: fix.jumped,
    winding: fix.winding,
    moving,
    switchedOff,
    speedResumed: measured !== undefined && hasResumed(track, measured, leg, time),
    cameFrom: track.place,
  };
  const next: Track = {
    time,
    speed: speed ?? track.speed,
    place: here ?? track.place,
    // A tracker that sends the ignition only when it changes may have lost an "on".
    ignition: fix.ignition ?? (isOff && (measured ?? 0) > DRIVING_SPEED ? undefined : track.ignition),
    stuck,
    moving,
    changed: here && leg !== 0 ? time : track.changed,
    pace: leg,
    older: here ? (base ?? here) : track.older,
    newer: here && rolls ? here : track.newer,
    halt: here && (hasLeft || moving) ? here : track.halt,
    claim,
    steady,
  };
  return [judged, next];
}

function withoutMarks(track: Track | undefined, time: number): Track {
  return {
    time,
    speed: track?.speed,
    ignition: track?.ignition,
    stuck: track?.stuck,
    moving: track?.moving === true,
    changed: time,
  };
}

/** While the reported speed stays the same, each stretch that is long enough to tell is held against it. */
function checkSteadySpeed(
  track: Track,
  fix: CheckedFix,
  here: Mark | undefined,
  isOff: boolean,
): Pick<Track, 'stuck' | 'claim' | 'steady'> {
  if (fix.speed === undefined || fix.speedDerived) return track;
  const claim = claimOf(fix.speed);
  // A speed of 0 and an ignition that is off outvote the position.
  if (claim === 0 && isOff) return { stuck: undefined, claim, steady: here };
  const stuck = fix.outvoted || claim === track.stuck ? claim : undefined;
  const steady = claim === track.claim ? track.steady : undefined;
  if (!here || !steady) return { stuck, claim, steady: steady ?? here };
  const secs = seconds(steady.time, here.time);
  const [claimed, covered] = [claim * secs, distance(steady, here)];
  if (secs < 5 || Math.max(claimed, covered) <= PROOF_M) return { stuck, claim, steady };
  // In a long gap it may have stopped and set off again.
  if (secs > LONG_GAP_S && claim > 0 && covered > PROOF_M) return { stuck, claim, steady: here };
  // Bends shorten the straight line, and a timestamp may be a second off.
  const agrees = Math.abs(claimed - covered) <= 0.2 * claimed + claim + 10;
  return { stuck: agrees && !fix.outvoted ? undefined : claim, claim, steady: here };
}

/** Whether the speed was stuck until now, or the ground covered shows that this one was reached before. */
function hasResumed(track: Track, now: number, leg: number | undefined, time: number): boolean {
  const { speed } = track;
  if (track.stuck !== undefined) return true;
  if (speed === undefined || Math.abs(now - speed) <= leeway(seconds(track.time, time))) return false;
  return [track.pace, leg].every((seen) => seen !== undefined && 2 * Math.abs(seen - now) < Math.abs(seen - speed));
}

/** Whether the fixes after an ignition's "off" bear it out. */
function staysPut([fix, ...later]: CheckedFix[], moves: boolean): boolean {
  return !later.some((next) => {
    if ((measuredSpeed(undefined, next) ?? Infinity) < STANDING_SPEED) return false;
    const secs = seconds(fix.time, next.time);
    const speed = pace(fix, next) ?? 0;
    return speed * secs > 2 * PROOF_M && (moves ? speed > STANDING_SPEED : secs * 1000 <= BOUNCE_MS);
  });
}
