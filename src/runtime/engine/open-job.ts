import { hash52 } from '../../base/key-groups.js';
import { beacon, type WatchdogError } from './beacon.js';
import type { Job, OutcomeBuilder } from './job.js';
import type { KeyEntry, KeyedState } from './keyed-state.js';
import { timerMark } from './path.js';
import type { Firing, Turn } from './turn.js';

/** A job that a runner has taken and not finished. */
export class OpenJob {
  /** Those that may await. Others are collected at once, so that they die young. */
  readonly records: Turn[] = [];
  /** Turns not yet committed. */
  open = 0;
  stage: 'waiting' | 'records' | 'timers' = 'waiting';
  /** Keys that may have a timer left to fire, with the one fired last. */
  readonly due: [KeyEntry, Firing | undefined][] = [];

  constructor(
    readonly job: Job,
    readonly builder: OutcomeBuilder,
    private readonly state: KeyedState,
  ) {}

  /** Tells the watchdog whose turn it is. Gives an error if the watchdog has ruled that turn out. */
  announce({ firing, key, row }: Turn): WatchdogError | undefined {
    const { node, input, tick } = this.job;
    if (!firing) return beacon.enterRecord(node.id, input, row);
    return beacon.enterTimer(node.id, [tick?.seq ?? 0, timerMark(node), firing.orderTime, hash52(key), firing.index]);
  }

  committed(turn: Turn): void {
    turn.commit();
    this.open--;
    if (turn.replica) turn.replica.openTurns--;
    if (!turn.firing) return;
    this.builder.addTimer(turn);
    this.due.push([this.state.get(turn.key) as KeyEntry, turn.firing]);
  }
}
