/** The rule: every node stamps messages by the clock of the node that leads, so a wrong clock makes none of them late. */
import type { Logger } from '../telemetry/logger.js';

/** A heartbeat's delay only ever makes the leader seem behind, so the highest of so many readings is taken. */
const READINGS = 30;
/** A smaller difference may be nothing but that delay. */
const LEAST_SKEW_MS = 500;
const WARNING_SKEW_MS = 2000;
const READINGS_BEFORE_WARNING = 5;

export class ClusterClock {
  private leader: string | undefined;
  private readings: number[] = [];
  private skew = 0;
  private warned = false;

  constructor(private readonly log: Logger) {}

  now(): number {
    return Date.now() + this.skew;
  }

  /** Takes the system time in a heartbeat of the node that leads. */
  hear(leader: string, sentAt: number): void {
    if (leader !== this.leader) this.readings = [];
    this.leader = leader;
    this.readings = [...this.readings.slice(1 - READINGS), sentAt - Date.now()];
    const skew = Math.max(...this.readings);
    this.skew = Math.abs(skew) < LEAST_SKEW_MS ? 0 : skew;
    const differs = Math.abs(skew) > WARNING_SKEW_MS && this.readings.length >= READINGS_BEFORE_WARNING;
    if (differs && !this.warned) {
      const how = `${Math.round(Math.abs(skew) / 1000)} s ${skew > 0 ? 'behind' : 'ahead of'}`;
      this.log.warn(
        { leader, skewMs: skew },
        `This node's clock is ${how} that of the node that leads. Its messages get the leader's time; check NTP on both`,
      );
    }
    this.warned = differs;
  }
}
