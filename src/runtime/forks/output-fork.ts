/** One version on a fork of its own, from empty state. Its output waits on the spare thread until it is fetched. */
import type { TableChange } from '../../storage/table-store.js';
import type { TopologyNode } from '../../workflow/topology.js';
import { addTally, emptyTally, MAIN_OUTPUT, type Outcome } from '../engine/outcome.js';
import { MemoryStateStore } from '../executor/memory.js';
import { RECORDS_TO_TELL, shownFindings } from '../executor/progress.js';
import type { InputRecord } from '../executor/recorder.js';
import type { QueryFindings, TappedRecord } from '../public/handles.js';
import { Clock } from '../time/clock.js';
import { NO_TIME, type NodeTime, type NodeTimes } from '../time/node-time.js';
import { Fork, type ForkListener } from './fork.js';
import { type ForkedVersion, Playback } from './playback.js';
import type { Version } from './version.js';

/** So many wait for a slow reader. Later ones are counted and left out. */
const MAX_WAITING = 100_000;
/** The main thread writes them out, and must not be kept from its sources for long. */
const FETCHED_AT_ONCE = 2000;

export interface OutputRound {
  /** By id, the tables that have changed. They hold for the records in hand. */
  tables: Record<string, TableChange[]>;
  /** The clock moves here after those records. */
  time: NodeTime;
}

/** `missed` counts only what the reader was too slow for. */
export interface FetchedOutput extends Omit<QueryFindings, 'unread'> {
  records: TappedRecord[];
  /** Further records wait. */
  more: boolean;
}

/** A tick in a fork's log gives only the horizon. The rest is as the workflow's own clock has it. */
class FollowingClock extends Clock {
  followed = NO_TIME;

  override now(): NodeTimes {
    return this.following(super.now());
  }

  override advance(...tick: Parameters<Clock['advance']>): NodeTimes {
    return this.following(super.advance(...tick));
  }

  private following(times: NodeTimes): NodeTimes {
    const { followed } = this;
    const each = Object.entries(times).map(([node, { horizon: reached, tables }]) => {
      // The workflow's horizon goes back when a silent source is heard again.
      const horizon = Math.min(followed.horizon, reached);
      return [node, { ...followed, watermark: Math.min(followed.watermark, horizon), horizon, tables }];
    });
    return Object.fromEntries(each);
  }
}

export class OutputFork extends Playback<ForkedVersion> implements ForkListener {
  protected readonly runs: ForkedVersion[] = [];
  private readonly clock = new FollowingClock();
  private readonly tally = emptyTally();
  private readonly waiting: TappedRecord[] = [];
  private missed = 0;

  static async open(version: Version): Promise<OutputFork> {
    const listener = new OutputFork(version);
    const { plan, node, program, codecs } = version;
    const parts = { log: listener.log, clock: listener.clock, store: new MemoryStateStore(), codecs };
    version.enter();
    const fork = await Fork.open({ ...parts, plan, nodes: [node.id], programOf: () => program, listener });
    listener.runs.push({ version, fork });
    return listener;
  }

  /** Takes the records that it runs out of the list. False if time ran out before the round's end. */
  async run(input: InputRecord[], { tables, time }: OutputRound, hasTime: () => boolean): Promise<boolean> {
    const changed = Object.entries(tables).filter(([, changes]) => changes.length > 0);
    for (const [id, changes] of changed) this.runs[0].version.addRows(id, changes);
    const versions = Object.fromEntries(changed.map(([id, changes]) => [id, changes[changes.length - 1].version]));
    if (changed.length > 0) await this.tick({ watermark: this.watermark, tables: versions });

    const before = this.records;
    await this.play(input, hasTime);
    input.splice(0, this.records - before);
    if (input.length > 0) return false;

    const { clock } = this;
    const hasMoved = time.watermark !== clock.followed.watermark || time.horizon !== clock.followed.horizon;
    clock.followed = time;
    if (this.watermark < time.horizon) await this.advance(time.horizon, hasTime);
    else if (hasMoved) await this.tick({ watermark: this.watermark });
    return hasTime();
  }

  fetch(): FetchedOutput {
    const { waiting, missed, tally } = this;
    const { warnings = [], causes = [] } = shownFindings(tally.findings ?? []);
    const unseen = tally.census && tally.census.records >= RECORDS_TO_TELL ? tally.census.unseen : [];
    return {
      records: waiting.splice(0, FETCHED_AT_ONCE),
      more: waiting.length > 0,
      missed,
      deadLetters: tally.deadLetters,
      causes,
      warnings: [...warnings, ...unseen.map(({ message }) => message)],
    };
  }

  output(_node: TopologyNode, { outputs, tally }: Outcome): void {
    addTally(this.tally, tally);
    const batch = outputs.get(MAIN_OUTPUT);
    for (const [row, value] of batch?.values.entries() ?? []) {
      if (batch && this.waiting.length < MAX_WAITING)
        this.waiting.push({ id: batch.id(row), time: batch.time(row), value });
      else this.missed++;
    }
  }

  /** A value that leaves outside any turn has no place in the order. */
  untracked(): void {
    this.missed++;
  }
}
