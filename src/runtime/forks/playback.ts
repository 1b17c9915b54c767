/** Gives records and times to forks of one service, through a log that they share. */
import { EntryKind, type Tick } from '../../storage/entries.js';
import type { KeyEntry } from '../engine/cells.js';
import { jsonWithRecord } from '../engine/dead-letter.js';
import type { Retry } from '../engine/decode.js';
import { MemoryLog } from '../executor/memory.js';
import type { InputRecord } from '../executor/recorder.js';
import { END_OF_TIME, NO_WATERMARK } from '../time/node-time.js';
import type { Fork } from './fork.js';
import type { Version } from './version.js';

/** Epochs grow to this size, or to the service's concurrency, for as long as they are quick. */
const EPOCH_RECORDS = 32;
const SLOW_EPOCH_MS = 500;
const FIRST_STRIDE_MS = 1000;

export interface ForkedVersion {
  readonly version: Version;
  readonly fork: Fork;
}

export abstract class Playback<Run extends ForkedVersion> {
  records = 0;
  protected abstract readonly runs: Run[];
  protected log = new MemoryLog();
  protected watermark = NO_WATERMARK;
  /** How many have fired, for a subclass that counts them. */
  protected timers = 0;
  private epochRecords = 1;

  /** Of several versions, the new one. */
  constructor(private readonly version: Version) {}

  /** Gives the forks the records, each at the watermark that it met, for as long as there is time. */
  async play(records: InputRecord[], hasTime: () => boolean): Promise<void> {
    const { node, plan } = this.version;
    // A record that fails would cancel the untracked promises of the others in its epoch.
    const untracked = this.runs.some(({ version }) => version.program.definition.untracked);
    const most = untracked ? 1 : Math.max(EPOCH_RECORDS, plan.deployments[node.name].concurrency);
    for (let at = 0; at < records.length; ) {
      const { watermark } = records[at];
      await this.advance(watermark, hasTime);
      if (!hasTime()) return;
      for (let size = 0; size < this.epochRecords && records[at]?.watermark === watermark; size++) {
        const { input, time, value } = records[at++];
        const retry: Retry = { node: node.name, input, time, record: value };
        this.log.append(EntryKind.retry, node.id, { payload: jsonWithRecord(retry) });
        this.records++;
      }
      const began = performance.now();
      await this.runForks();
      const isQuick = performance.now() - began < SLOW_EPOCH_MS;
      this.epochRecords = isQuick ? Math.min(this.epochRecords * 2, most) : Math.ceil(this.epochRecords / 2);
    }
  }

  /**
   * Moves the clock towards an event time, until time is up or so many timers have fired. It goes in growing strides,
   * since one leap could fire a timer that sets itself again millions of times.
   */
  async advance(target: number, hasTime: () => boolean, timers = Infinity): Promise<void> {
    const enough = this.timers + timers;
    for (let stride = FIRST_STRIDE_MS; this.watermark < target && this.timers < enough && hasTime(); stride *= 2) {
      const due = target - this.watermark > stride ? Math.min(...this.runs.map(nextDue)) : -Infinity;
      const watermark = Math.min(target, Math.max(this.watermark, due) + stride);
      if (watermark >= END_OF_TIME) return;
      this.watermark = watermark;
      await this.tick({ watermark });
    }
  }

  protected tick(news: Pick<Tick, 'watermark' | 'tables'>): Promise<void> {
    this.log.append(EntryKind.tick, 0, { payload: JSON.stringify({ wall: 0, sources: {}, ...news } satisfies Tick) });
    return this.runForks();
  }

  protected async runForks(): Promise<void> {
    // Whichever goes first warms the caches for the other, so they take turns.
    for (const { version, fork } of this.runs.reverse()) {
      version.enter();
      await fork.run();
    }
    this.log.trim(this.log.readable);
  }
}

function nextDue({ fork, version }: ForkedVersion): number {
  const state = fork.stateOf(version.node.id);
  return [...state.keys()].reduce((least, key) => Math.min(least, (state.get(key) as KeyEntry).due), Infinity);
}
