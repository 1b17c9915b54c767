/**
 * When to hand out work. Under load, keep about 100 ms of it in flight, and enough to feed every replica. That is the
 * only backpressure, and it is also what a change waits for. On a light feed, let messages gather into few epochs.
 */

import { setImmediate as nextTurn } from 'node:timers/promises';
import { sharedPause } from '../../base/waiting.js';
import type { Plan } from '../../workflow/plan.js';
import { latencyOf } from '../../workflow/spec.js';
import type { Topology } from '../../workflow/topology.js';
import type { Tally } from '../engine/outcome.js';
import type { Assignment } from './routing.js';

const TARGET_MS = 100;
const MAX_MESSAGES = 16_000;
const EPOCHS_IN_FLIGHT = 4;
const MEMORY = 0.8;

interface Stage {
  /** How many records it computes at once, and how many it awaits at once. */
  threads: number;
  replicas: number;
  concurrency: number;
  records: number;
  cpuMs: number;
  waitMs: number;
}

export class Pacer {
  /** How many messages may be in flight. */
  limit = 1;
  private stages = new Map<number, Stage>();
  private messages = 0;
  private workers = 1;
  private floor = 1;

  get epochSize(): number {
    return Math.ceil(this.limit / EPOCHS_IN_FLIGHT);
  }

  /** `fresh`: the code has changed, so the costs measured so far may mislead. */
  follow(plan: Plan, topology: Topology, { pools, decoders, workers }: Assignment, fresh: boolean): void {
    const before = fresh ? undefined : this.stages;
    this.stages = new Map();
    this.workers = workers.length;
    this.floor = 2 * workers.length;
    for (const { id, kind, name } of topology.values()) {
      const replicas = kind === 'source' ? decoders : pools[id].replicas;
      const concurrency = kind === 'service' ? plan.deployments[name].concurrency : 0;
      const { records = 0, cpuMs = 0, waitMs = 0 } = before?.get(id) ?? {};
      const threads = Math.max(1, new Set(replicas).size);
      this.stages.set(id, { threads, replicas: replicas.length || 1, concurrency, records, cpuMs, waitMs });
      this.floor = Math.max(this.floor, 2 * replicas.length);
    }
    if (fresh) this.messages = 0;
    this.limit = Math.max(this.floor, fresh ? 0 : this.limit);
  }

  observe(messages: number, tallies: Map<number, Tally>): void {
    if (messages === 0) return;
    this.messages = this.messages * MEMORY + messages;
    let cpuMs = 0;
    let slowestMs = 0;
    let latencyMs = 0;
    let awaited = 0;
    for (const [id, stage] of this.stages) {
      const tally = tallies.get(id);
      stage.records = stage.records * MEMORY + (tally?.in ?? 0);
      stage.cpuMs = stage.cpuMs * MEMORY + (tally?.cpuMs ?? 0);
      stage.waitMs = stage.waitMs * MEMORY + (tally?.waitMs ?? 0);
      cpuMs += stage.cpuMs;
      slowestMs = Math.max(slowestMs, stage.cpuMs / stage.threads, stage.waitMs / stage.replicas);
      if (stage.records > 1e-6) latencyMs += (stage.cpuMs + stage.waitMs * stage.concurrency) / stage.records;
      if (tally?.in) awaited = Math.max(awaited, stage.replicas * stage.concurrency);
    }
    // Little's law, with twice the latency so that one slow record does not starve the rest.
    const msPerMessage = Math.max(slowestMs, cpuMs / this.workers) / this.messages;
    const wanted = (TARGET_MS + 2 * latencyMs) / msPerMessage;
    // It rises in steps, since a few cheap records prove little.
    const step = Math.max(this.limit + 4 * messages, awaited);
    this.limit = Math.ceil(Math.max(this.floor, Math.min(wanted, step, MAX_MESSAGES)));
  }
}

/** The part of the latency that is left for the epoch itself and its sync. */
const PROCESSING_MS = 2;
/** So many epochs may follow each other at once after a lull, so that a sparse feed never waits. */
const BURST = 16;
/** So many entries are worth an epoch at once. */
const FULL_EPOCH = 2000;

export function gatheringMs({ spec }: Plan): number {
  return Math.max(0, Math.floor(latencyOf(spec)) - PROCESSING_MS);
}

/** An epoch costs about as much as a hundred messages, so it allows one for each period of the latency on average. */
export class Gathering {
  private credit = BURST;
  private creditedAt = performance.now();
  private pausing = false;

  constructor(private readonly ended: () => void) {}

  holdsBack(entries: number): boolean {
    return this.pausing && entries < FULL_EPOCH;
  }

  /** All that had arrived has been taken. */
  caughtUp(periodMs: number): void {
    if (periodMs === 0 || this.pausing) return;
    const now = performance.now();
    this.credit = Math.max(0, Math.min(BURST, this.credit + (now - this.creditedAt) / periodMs) - 1);
    this.creditedAt = now;
    if (this.credit < 1) void this.pause(periodMs);
  }

  /** What has gathered is taken now, as after a lull. */
  release(): void {
    this.credit = BURST;
    this.pausing = false;
    this.ended();
  }

  private async pause(periodMs: number): Promise<void> {
    this.pausing = true;
    await sharedPause(periodMs);
    // Sockets that rested for the same pause are read in this turn, and the journal releases their messages after it.
    await nextTurn();
    await nextTurn();
    this.pausing = false;
    this.ended();
  }
}
