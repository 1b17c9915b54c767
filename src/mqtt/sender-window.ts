/**
 * Guesses how many messages a sender leaves unacknowledged before it stops to wait, and so how long it can be left
 * alone. MQTT does not tell the receiver, and brokers may stay far below the Receive Maximum. The guess is the most seen
 * so far. To see more, a full window is now and then left waiting a little: that is a probe.
 */

/** At 10,000 messages a second, this is well within Mosquitto's queue. */
const LONGEST_PROBE_MS = 40;
/** After a window has been found full so many times without growing, and then at each multiple of the last. */
const PROBES_AT = [8, 64, 512];
/** A device that reports now and then waits this share of its own pause, or each report would cost a sync. */
const PAUSE_SHARE = 0.1;
const SHORTEST_WAIT_MS = 3;
const STEADY_SHARE = 0.3;

export class SenderWindow {
  private peak = 1;
  private unacknowledged = 0;
  /** How often it has been found full since it last grew. A new sender may wait for each answer. */
  private timesFull = 2;
  /** From when the sender has been free to send what comes next. */
  private freeSince = performance.now();
  private gapMs = 0;

  /** Takes the messages of one read. Gives how long their acknowledgement can wait without slowing the sender. */
  received(count: number, afterRest = false): number {
    const now = performance.now();
    const gapMs = (now - this.freeSince) / count;
    const isSteady = Math.abs(gapMs - this.gapMs) < STEADY_SHARE * gapMs;
    this.gapMs = gapMs;
    this.freeSince = now;
    this.unacknowledged += count;
    if (this.unacknowledged < this.peak) return Infinity;
    this.timesFull = this.unacknowledged > this.peak ? 0 : this.timesFull + 1;
    this.peak = this.unacknowledged;
    // It may have been waiting for much of that rest.
    if (afterRest && !isSteady) return 0;
    if (this.probes) return Math.max(this.probeMs, count === 1 ? 2 * this.gapMs : 0);
    return this.peak === 1 ? Math.max(0, this.gapMs * PAUSE_SHARE - SHORTEST_WAIT_MS) : 0;
  }

  acknowledged(count: number): void {
    if (count > 0 && this.unacknowledged === this.peak) this.freeSince = performance.now();
    this.unacknowledged -= count;
  }

  /** For how long its socket can be left unread, up to `mostMs`. */
  restMs(mostMs: number): number {
    const room = this.peak - this.unacknowledged;
    if (room === 0) return 0;
    const restMs = Math.min(room * this.gapMs + (this.probes ? this.probeMs : 0), mostMs);
    return restMs < SHORTEST_WAIT_MS ? 0 : Math.floor(restMs);
  }

  private get probes(): boolean {
    const { timesFull } = this;
    return timesFull < 2 || PROBES_AT.includes(timesFull) || timesFull % PROBES_AT[PROBES_AT.length - 1] === 0;
  }

  private get probeMs(): number {
    return Math.min(2 * this.gapMs * this.peak, LONGEST_PROBE_MS);
  }
}
