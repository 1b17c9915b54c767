/** A service that remembers and has no key is one subscription. That begins when the service is deployed, not at its first record. */

import { NO_TIMERS } from '../../operators/ambient.js';
import type { Nature } from '../subscription/nature.js';
import { END_OF_TIME, NO_WATERMARK, type NodeTime } from '../time/node-time.js';
import { TOLERANCE_MS } from '../time/senders.js';
import { isNested } from './cells.js';
import { START } from './key-turns.js';
import type { KeyedState } from './keyed-state.js';
import { type Program, SOLE_KEY } from './program.js';

/** A first record that is older than this shows that the feed is a replay of the past. */
const REPLAY_MS = 60_000;

export class SoleSubscription {
  constructor(
    private readonly state: KeyedState,
    private readonly program: Program,
    private readonly nature: Nature,
  ) {}

  /** The time that its timers follow. They use the gateway's clock if it reads no records, and until there are any. */
  clock(time: NodeTime): NodeTime {
    const { ticks, listens } = this.nature;
    const onWall =
      ticks && time.present < END_OF_TIME && time.horizon < Infinity && (!listens || time.horizon === NO_WATERMARK);
    return onWall ? { ...time, horizon: time.present - TOLERANCE_MS } : time;
  }

  /** At a tick: sets a timer for the present, unless it has begun. True if it had not. */
  begin(time: NodeTime): boolean {
    const { horizon } = this.clock(time);
    if (horizon === NO_WATERMARK || this.state.get(SOLE_KEY)?.find(START)) return false;
    const onWall = this.nature.listens && horizon !== time.horizon;
    this.mark(onWall ? horizon : true, horizon < Infinity ? [horizon] : NO_TIMERS);
    return true;
  }

  /** Call it before each record. True if its timers waited for a time that the feed is far from, so that it begins again. */
  beginsAgainAt(time: number): boolean {
    const entry = this.state.get(SOLE_KEY);
    const begun = entry?.find(START)?.value;
    if (begun === true) return false;
    this.mark(true, NO_TIMERS);
    if (!entry || typeof begun !== 'number' || time >= begun - REPLAY_MS) return false;
    for (const cell of entry.all()) if (isNested(cell)) this.state.set(entry, cell.name, undefined);
    return true;
  }

  private mark(value: true | number, timers: readonly number[]): void {
    const { state, program } = this;
    const cell = { name: START, stamp: program.stamp, value, timers, expires: Infinity };
    state.set(state.get(SOLE_KEY) ?? state.create(SOLE_KEY), START, cell);
  }
}
