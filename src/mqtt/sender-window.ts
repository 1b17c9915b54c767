/**
 * Guesses how many messages a sender leaves unacknowledged before it stops to wait, and so how long it can be left
 * alone. MQTT does not tell the receiver, and brokers may stay far below the Receive Maximum. A full window is now and
 * then left waiting a little, and the guess grows if more comes: that is a probe. The guess shrinks if a sender falls
 * silent below it and goes on as soon as it is answered: that is a stall.
 */

import type { Inlet } from '../connector/define.js';
import type { ProtocolLevel } from './connection.js';

/**
 * The most that a broker is trusted with on MQTT 3.1.1, where it chooses a small window of its own. Mosquitto 2.0.11
 * seems to have a large one, as it answers an acknowledgement with its whole queue, but then it stops at 20 again.
 */
const STOCK_WINDOW = 20;

/** At 10,000 messages a second, this is well within Mosquitto's queue. */
const LONGEST_PROBE_MS = 40;
/** After a window has been found full so many times without growing, and then at each multiple of the last. */
const PROBES_AT = [8, 64, 512];
/** A device that reports now and then waits this share of its own pause, or each report would cost a sync. */
const PAUSE_SHARE = 0.1;
const SHORTEST_WAIT_MS = 3;
const STEADY_SHARE = 0.3;
/** A silence lasts so many of the usual gaps, which random arrivals almost never do. */
const SILENT_GAPS = 16;
/** Nagle's algorithm alone can hold a sender for 40 ms. */
const SILENCE_MS = { least: 50, most: 1000 };
/** A second stall within this time was no chance, so probes then stop for as long. */
const STALL_MEMORY_MS = 60_000;
const MEMORY = 0.9;

/** Has the journal synced now. A failure reaches those who already wait for that. */
export function hurry(inlet: Pick<Inlet, 'stored'>): void {
  inlet.stored().catch(() => {});
}

export class SenderWindow {
  private size = 1;
  private readonly largest: number;
  private unacknowledged = 0;
  /** How often it has been found full since it last grew. A new sender may wait for each answer. */
  private timesFull = 2;
  /** From when the sender has been free to send what comes next. */
  private freeSince = performance.now();
  private gapMs = 0;
  private readonly recent = { ms: 0, messages: 0 };
  private silence: NodeJS.Timeout | undefined;
  /** How many were unacknowledged when it fell silent. */
  private silentAt = 0;
  private stalledAt = -Infinity;
  private probesFrom = 0;

  /** `fellSilent` is to hurry the acknowledgements. If the sender is a `broker`, that is its protocol level. */
  constructor(
    private readonly fellSilent: () => void,
    private readonly broker?: ProtocolLevel,
  ) {
    this.largest = broker !== undefined && broker < 5 ? STOCK_WINDOW : Infinity;
  }

  /** Takes the messages of one read. Gives how long their acknowledgement can wait without slowing the sender. */
  received(count: number, afterRest = false): number {
    const now = performance.now();
    const elapsed = now - this.freeSince;
    if (this.silentAt > this.unacknowledged && elapsed < this.silenceMs / 5) this.stalled(now);
    const gapMs = elapsed / count;
    const isSteady = Math.abs(gapMs - this.gapMs) < STEADY_SHARE * gapMs;
    this.gapMs = gapMs;
    this.recent.ms = this.recent.ms * MEMORY + elapsed;
    this.recent.messages = this.recent.messages * MEMORY + count;
    this.freeSince = now;
    this.silentAt = 0;
    this.unacknowledged += count;
    this.expectMore(0);
    if (this.unacknowledged < this.size) return Infinity;
    const size = now < this.probesFrom ? this.size : Math.min(this.unacknowledged, this.largest);
    this.timesFull = size > this.size ? 0 : this.timesFull + 1;
    this.size = size;
    // It may have been waiting for much of that rest.
    if (afterRest && !isSteady) return 0;
    const pauseMs = this.size === 1 ? Math.max(0, this.gapMs * PAUSE_SHARE - SHORTEST_WAIT_MS) : 0;
    if (!this.probes) return pauseMs;
    // Nobody waits behind a broker, so a slow feed can be probed for long enough to see its next message.
    return Math.max(this.probeMs, this.broker && count === 1 ? 2 * this.gapMs : pauseMs);
  }

  acknowledged(count: number): void {
    if (count === 0) return;
    if (this.unacknowledged >= (this.silentAt || this.size)) this.freeSince = performance.now();
    this.unacknowledged -= count;
    if (this.unacknowledged === 0) clearTimeout(this.silence);
  }

  /** For how long its socket can be left unread, up to `mostMs`. */
  restMs(mostMs: number): number {
    const room = this.size - this.unacknowledged;
    if (room <= 0) return 0;
    const gapMs = Math.min(this.gapMs, this.usualGapMs);
    const restMs = Math.floor(Math.min(room * gapMs + (this.probes ? this.probeMs : 0), mostMs));
    if (restMs < SHORTEST_WAIT_MS) return 0;
    this.expectMore(restMs);
    return restMs;
  }

  private expectMore(afterMs: number): void {
    clearTimeout(this.silence);
    const { silenceMs, unacknowledged } = this;
    if (unacknowledged === 0 || unacknowledged >= this.size || silenceMs > SILENCE_MS.most) return;
    const { freeSince } = this;
    const check = (): void => {
      if (this.freeSince !== freeSince || this.unacknowledged === 0) return;
      this.silentAt = this.unacknowledged;
      this.fellSilent();
    };
    // After a busy turn, timers run before the sockets are read.
    this.silence = setTimeout(() => setImmediate(check), afterMs + silenceMs).unref();
  }

  private stalled(now: number): void {
    this.size = this.silentAt;
    if (now - this.stalledAt < STALL_MEMORY_MS) this.probesFrom = now + STALL_MEMORY_MS;
    this.stalledAt = now;
  }

  private get usualGapMs(): number {
    return this.recent.ms / this.recent.messages;
  }

  private get silenceMs(): number {
    return Math.max(SILENCE_MS.least, SILENT_GAPS * this.usualGapMs);
  }

  private get probes(): boolean {
    const { timesFull } = this;
    const isDue = timesFull < 2 || PROBES_AT.includes(timesFull) || timesFull % PROBES_AT[PROBES_AT.length - 1] === 0;
    return isDue && this.size < this.largest && this.freeSince >= this.probesFrom;
  }

  private get probeMs(): number {
    return Math.min(2 * this.gapMs * this.size, LONGEST_PROBE_MS);
  }
}
