/** The life of a key's subscription across turns: its start, its records and timers, its completion, and its expiry. */

import { inDigits } from '../../base/limits.js';
import { expiryOf, NO_TIMERS } from '../../operators/ambient.js';
import { itemAt } from '../../operators/list.js';
import type { KeySubscription } from '../subscription/key-subscription.js';
import type { Nature } from '../subscription/nature.js';
import type { Ending } from '../subscription/wiring.js';
import { isNested } from './cells.js';
import type { Program } from './program.js';
import { BEHIND } from './timers.js';
import type { Turn } from './turn.js';
import { tracker } from './turn-tracker.js';

/** The runtime's own cells, which are named as an operator's would be. The last is only the name of a turn. */
export const STATUS = 'subscription#1';
export const TTL = 'ttl#1';
export const START = 'start#1';
export const END = 'end#1';

const MOST_KEPT = 10_000;
const MOST_TIMERS_AT_END = 1_000_000;
const CAUGHT =
  "a key's subscription has completed, so its later records are skipped. If `catchError` ended it, " +
  'move that inside the mergeMap or switchMap whose work can fail';

export class KeyTurns {
  /** What the last turn left, if the next may be able to use it. */
  private spare: KeySubscription | undefined;

  constructor(
    private readonly program: Program,
    private readonly nature: Nature,
    private readonly kept: Map<string, KeySubscription>,
    private readonly newSubscription: () => KeySubscription,
  ) {}

  /** `common` is the subscription that serves all keys, if one can. */
  run(turn: Turn, common: KeySubscription | undefined, step: (() => void) | undefined): void {
    if (step) step();
    else if (turn.firing?.state === TTL) this.expire(turn);
    else if (turn.firing?.state === END) this.beginEnd(turn, false);
    else {
      const subscription = common ?? this.open(turn);
      // A promise takes no event time, so one that the subscription begins with settles before the first record.
      turn.waitsToBegin = turn.holds > 0;
      if (!turn.waitsToBegin) this.deliver(turn, subscription);
    }
    if (turn.waitsToBegin && turn.holds === 0 && !turn.failure) {
      turn.waitsToBegin = false;
      this.deliver(turn, turn.subscription as KeySubscription);
    }
    if (turn.firing?.state === END) this.goOnEnding(turn);
  }

  finish(turn: Turn): boolean {
    const { ttl } = this.program;
    const subscription = turn.subscription as KeySubscription | undefined;
    const wrote = subscription !== undefined && !subscription.cells.isEmpty;
    subscription?.cells.flush();
    turn.subscription = undefined;
    if (wrote) this.kept.delete(turn.key);
    // Rebuilding it would make a call a second time.
    if (subscription?.holdsCalls && this.kept.size < MOST_KEPT) this.kept.set(turn.key, subscription);
    else if (subscription?.rest()) this.spare = subscription;
    else subscription?.drop();
    if (subscription && this.program.definition.key) noteLag(turn);
    if (ttl === Infinity || turn.firing) return wrote;
    const timer = { value: 0, timers: [expiryOf(turn, ttl)], expires: Infinity, order: 0 };
    if (turn.holdsMoreThan(TTL)) turn.write(TTL, timer);
    else if (turn.peek(TTL)) turn.write(TTL, undefined);
    return wrote;
  }

  completed(subscription: KeySubscription): void {
    subscription.close();
    if (!subscription.ending) subscription.cells.set(STATUS, 'completed');
  }

  /** Undefined if the key's subscription has completed. */
  private open(turn: Turn, ending?: Ending): KeySubscription | undefined {
    const stored = this.program.keyed ? turn : undefined;
    const status = stored?.peek(STATUS)?.value;
    if (status === 'completed') return undefined;
    const prepared = (subscription: KeySubscription): KeySubscription => {
      subscription.cells.open(stored, turn.firing?.state, turn.firing?.timer?.order);
      return subscription;
    };
    const kept = this.kept.get(turn.key);
    const spare = kept ?? this.spare;
    if (kept) this.kept.delete(turn.key);
    else this.spare = undefined;
    const fits = spare !== undefined && (prepared(spare) === kept || spare.fits);
    if (!fits) spare?.drop();
    const subscription = fits ? spare : prepared(this.newSubscription());
    turn.subscription = subscription;
    subscription.ending = ending;
    // Its operators may have something to say at the end, so the key must be known then.
    if (stored && !status && this.nature.concludes) subscription.cells.set(STATUS, 'begun');
    if (!fits) subscription.build();
    return subscription;
  }

  private deliver(turn: Turn, subscription: KeySubscription | undefined): void {
    const { firing, stage, value } = turn;
    if (firing) subscription?.fire(firing.state, firing.timer);
    else if (!subscription || (subscription.closed && this.nature.isPrivate)) {
      turn.skip('completed');
      if (this.nature.catches) turn.warn(CAUGHT);
    } else if (subscription.closed) throw new Error('the pipeline ends as soon as it is subscribed');
    else if (stage) subscription.enter(stage, value);
    else subscription.next(value);
  }

  private expire(turn: Turn): void {
    this.kept.delete(turn.key);
    // A later version may have no `ttl`.
    if (this.program.ttl < Infinity) for (const { name } of turn.storedCells) turn.write(name, undefined);
  }

  private beginEnd(turn: Turn, isEndless: boolean): void {
    const ending = { isEndless, inputEnded: false, overran: false, calls: 0, timers: 0, totals: new Map() };
    const subscription = this.open(turn, ending);
    ending.inputEnded = true;
    if (turn.peek(TTL)) turn.write(TTL, undefined);
    subscription?.complete();
  }

  /** The timers that are left all fire in this one turn, so that it can be undone if they turn out never to end. */
  private goOnEnding(turn: Turn): void {
    while (turn.holds === 0 && !turn.failure) {
      const subscription = turn.subscription as KeySubscription | undefined;
      const ending = subscription?.ending;
      turn.leaveRelease();
      subscription?.cells.flush();
      const timer = turn.firstTimer;
      if (ending?.overran && !ending.isEndless) {
        turn.undo();
        turn.forgetFailures();
        this.beginEnd(turn, true);
      } else if (!subscription || !ending || !timer) {
        this.conclude(turn, ending);
        return;
      } else if (++ending.timers > MOST_TIMERS_AT_END) {
        throw new RangeError(`more than ${inDigits(MOST_TIMERS_AT_END)} timers fired after the end of the input`);
      } else {
        tracker.beat();
        turn.write(timer.name, undefined);
        turn.time = itemAt(timer.timers, 0);
        subscription.fire(timer.name, timer);
      }
    }
  }

  /** A file may yet grow. The subscription then goes on if its end gave nothing, and otherwise begins again. */
  private conclude(turn: Turn, ending: Ending | undefined): void {
    turn.subscription?.drop();
    turn.subscription = undefined;
    if (!turn.emissions) {
      turn.undo();
      return;
    }
    for (const cell of turn.storedCells) if (isNested(cell)) turn.write(cell.name, undefined);
    for (const [name, total] of ending?.totals ?? []) turn.write(name, total);
  }
}

/** Notes how far a key with timers is behind the fleet, for as long as it is. */
function noteLag(turn: Turn): void {
  const isLate = !turn.firing && turn.startTime < turn.watermark;
  const known = turn.peek(BEHIND);
  if (!isLate && !known) return;
  const waits = (turn.firstTimer?.name ?? TTL) !== TTL;
  if (isLate && waits) {
    turn.write(BEHIND, { value: [turn.startTime, turn.watermark], timers: NO_TIMERS, expires: Infinity, order: 0 });
  } else if (known && !(waits && turn.firing)) turn.write(BEHIND, undefined);
}
