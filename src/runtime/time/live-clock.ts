/**
 * The clock of a live source. Only data moves the watermark, while silence moves the horizon alone. And time without a link is not
 * silence: it is noted as an outage, after which the clock waits for the senders' backlogs.
 */

import { LONGEST_TICK_GAP_MS, type Tick } from '../../storage/entries.js';
import { isPosted, usesEmbeddedBroker } from '../../workflow/connectors.js';
import { usesArrivalTime } from '../../workflow/feeds.js';
import type { SourceSpec } from '../../workflow/spec.js';
import { DEFAULT_LATENESS_MS } from '../../workflow/spec.js';
import { joined, NO_WATERMARK } from './node-time.js';
import {
  type Consensus,
  consensusOf,
  type Heard,
  mostAreAhead,
  type Stamp,
  stoppedTogether,
  TOLERANCE_MS,
  withStamps,
} from './senders.js';
import { FIRST_SOURCE_STATE, SourceClock, type SourceState } from './source-clock.js';

/** How long the senders must agree that the gateway's clock is behind. */
const AGREEMENT_MS = 10_000;
/** Fewer senders than this may be the wrong ones themselves, so for up to a day their lead makes no record late. */
const QUORUM = 3;
const LONGEST_DOUBT_MS = 86_400_000;
/** A watermark that is further ahead of a gateway's clock which has proved right goes back. */
const LONGEST_STANDSTILL_MS = 60_000;
/** Senders that connect by themselves back off, so they take about this long to return after a restart. */
const RETURN_MS = 60_000;
const LONGEST_PATIENCE_MS = 300_000;
const LONGEST_HORIZON_WAIT_MS = 30_000;
/** A wait keeps records in memory, so it also ends after so many. The first is a join's default limit. */
const HORIZON_WAIT_RECORDS = 10_000;
const WATERMARK_WAIT_RECORDS = 500_000;
const REMEMBERED_OUTAGES = 8;

export interface LiveState extends SourceState {
  /** The wall times of the last tick and of the last record; 0 if there was none. */
  wall: number;
  heardAt: number;
  senders: Heard[];
  /** How far silence has moved the horizon. */
  quiet: number;
  /** Since when most senders have been ahead of the gateway's clock. */
  aheadSince?: number;
  /** A clock may have been set anew while the link was down, so what came before this convicts no early record. */
  witnessesFrom: number;
  /** Why no record has come. */
  interrupted?: 'idle' | 'lost';
  /** The outage that is still going on: its first event time, event time less wall time, and when the link was last down. */
  outage?: { from: number; lead: number; downAt: number };
  /** After an interruption: until when the horizon and the watermark stand still, and how many records have come. */
  wait?: { horizon: number; watermark: number; records: number };
}

export const FIRST_LIVE_STATE: LiveState = {
  ...FIRST_SOURCE_STATE,
  wall: 0,
  heardAt: 0,
  senders: [],
  quiet: 0,
  witnessesFrom: 0,
};

export class LiveClock extends SourceClock<LiveState, SourceSpec> {
  get leads(): boolean {
    return this.state.activity === 'active' || usesArrivalTime(this.spec);
  }

  get awaited(): boolean {
    const { heardAt, wall, interrupted } = this.state;
    return heardAt > 0 && (interrupted === 'lost' || wall - heardAt < this.patience);
  }

  tick(wall: number, { activity, unlinked }: Tick['sources'][number], unbroken?: boolean): boolean {
    const { state } = this;
    const before = state.wall || state.heardAt || wall;
    const down = unlinked === true || activity === 'offline' || (!unbroken && wall - before > LONGEST_TICK_GAP_MS);
    if (state.records > 0) this.hear(down ? before : wall);
    const wentBack = this.weighGatewayClock(wall);
    const consensus = consensusOf(state.senders, state.newest, wall, this.gatewayIsBehind(wall));
    state.newest = consensus.newest;
    if (state.heardAt > 0) {
      if (down) this.loseLink(wall);
      else if (activity === 'idle') this.passSilence(wall, wall - before);
      this.followOutage(wall);
    }
    Object.assign(state, { wall, activity });
    this.advance(consensus);
    return wentBack;
  }

  protected witnesses(): readonly Stamp[] {
    const { senders, wall, witnessesFrom } = this.state;
    const known = senders.filter(([, , at]) => at >= witnessesFrom).map(([sender, time]): Stamp => [sender, time]);
    return wall < witnessesFrom ? [] : [...known, ...this.stamps];
  }

  /** How long a link that is up may bring nothing before that counts as the senders' own silence. */
  private get patience(): number {
    return Math.min(10 * this.spec.idleTimeout, LONGEST_PATIENCE_MS);
  }

  private hear(at: number): void {
    const { state } = this;
    if (state.interrupted) this.awaitBacklogs(at);
    if (state.wait) state.wait.records += state.records;
    state.senders = withStamps(state.senders, this.takeStamps(), at);
    Object.assign(state, { heardAt: at, quiet: 0, interrupted: undefined });
  }

  /** The first sender to return must not make the backlogs of the others late. */
  private awaitBacklogs(at: number): void {
    const { state, spec } = this;
    if (state.senders.length < 2) return;
    const away = at - state.heardAt > TOLERANCE_MS ? at - state.heardAt : 0;
    const horizon = Math.min(away, spec.idleTimeout, LONGEST_HORIZON_WAIT_MS);
    const direct = isPosted(spec) || usesEmbeddedBroker('sources', spec);
    const afterLoss = Math.min(this.patience, Math.max(2 * away, direct ? RETURN_MS : 0));
    const watermark = at + (state.interrupted === 'lost' ? afterLoss : horizon);
    const before = state.wait ?? { horizon: 0, watermark: 0, records: 0 };
    state.wait = {
      ...before,
      horizon: Math.max(before.horizon, at + horizon),
      watermark: Math.max(before.watermark, watermark),
    };
  }

  private gatewayIsBehind(wall: number): boolean {
    return wall - (this.state.aheadSince ?? wall) >= AGREEMENT_MS;
  }

  /** True if the watermark had followed senders that are now outvoted, and has gone back. */
  private weighGatewayClock(wall: number): boolean {
    const { state } = this;
    if (mostAreAhead(state.senders)) {
      state.aheadSince ??= wall;
      return false;
    }
    if (state.aheadSince === undefined) return false;
    state.aheadSince = undefined;
    state.newest = Math.min(state.newest, wall);
    state.outages = joined(state.outages.map(([from, to]) => [from, Math.min(to, wall)]));
    if (state.watermark - wall <= LONGEST_STANDSTILL_MS) return false;
    state.watermark = wall - (this.spec.lateness ?? DEFAULT_LATENESS_MS) - 1;
    return true;
  }

  private loseLink(wall: number): void {
    const { state } = this;
    const reached = state.newest > NO_WATERMARK ? state.newest : state.heardAt;
    const { from, lead } = state.outage ?? { from: reached + state.quiet, lead: reached - state.heardAt };
    Object.assign(state, {
      interrupted: 'lost',
      outage: { from, lead, downAt: wall },
      witnessesFrom: wall + RETURN_MS,
    });
  }

  private passSilence(wall: number, elapsed: number): void {
    const { state } = this;
    if (!state.interrupted && stoppedTogether(state.senders, state.heardAt)) this.loseLink(wall);
    state.interrupted ??= 'idle';
    // While the link is in doubt, the time that it was down is not counted.
    state.quiet = state.outage ? state.quiet + elapsed : Math.max(0, wall - state.heardAt - this.spec.idleTimeout);
  }

  /** An outage lasts until the senders have had their time to return. */
  private followOutage(wall: number): void {
    const { state } = this;
    const { outage, wait } = state;
    if (wait && (wall >= wait.watermark || wait.records > WATERMARK_WAIT_RECORDS)) state.wait = undefined;
    if (!outage) return;
    const behind = this.gatewayIsBehind(wall);
    // A clock that started wrong says nothing of how long the runtime was stopped.
    const end = Math.max(wall + outage.lead, behind ? state.newest : NO_WATERMARK);
    const back = state.heardAt > outage.downAt && !state.wait && (behind || state.aheadSince === undefined);
    const earlier = state.outages
      .filter(([from]) => from < outage.from)
      .map(([from, to]) => [from, Math.min(to, outage.from)] as const);
    state.outages = joined([...earlier, [outage.from, back ? Math.min(end, state.newest) : end]]).slice(
      -REMEMBERED_OUTAGES,
    );
    if (back || (state.interrupted && wall - outage.downAt > this.patience)) state.outage = undefined;
  }

  private advance({ offset, likely }: Consensus): void {
    const { state, spec } = this;
    const { wall, wait, newest } = state;
    const behind = this.gatewayIsBehind(wall);
    state.present = wall + (behind ? Math.max(0, offset) : 0) + TOLERANCE_MS;
    if (usesArrivalTime(spec)) state.watermark = state.horizon = wall - 1;
    else if (newest > NO_WATERMARK) {
      const lag = (spec.lateness ?? DEFAULT_LATENESS_MS) + 1;
      const doubted = behind && state.senders.length < QUORUM;
      const earned = doubted ? Math.max(Math.min(newest, wall), newest - LONGEST_DOUBT_MS) : newest;
      if (!wait) state.watermark = Math.max(state.watermark, earned - lag);
      const waiting = wait && wall < wait.horizon && wait.records <= HORIZON_WAIT_RECORDS;
      const reached = waiting ? NO_WATERMARK : Math.max(newest, likely) + state.quiet - lag;
      state.horizon = Math.max(state.watermark, reached);
    }
  }
}
