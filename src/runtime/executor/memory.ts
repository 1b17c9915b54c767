/** A log, a state store, an outbox and an exchange that live in memory, for forks, the test kit and the simulation. */

import { callOn } from '../../base/threads.js';
import type { Codecs } from '../../formats/codec.js';
import { asBuffer, ByteWriter } from '../../storage/byte-writer.js';
import type { Checkpoint, CheckpointChanges, EntryRange, Log, StateStore, SyncedLog } from '../../storage/contracts.js';
import { type EntryKind, type RawMessage, writeEntry } from '../../storage/entries.js';
import { type EncodedRecords, type OutputRecord, readOutputRecords } from '../../storage/output-records.js';
import { readStateRows, type StateRow, writeStateRow } from '../../storage/state-rows.js';
import type { ModuleCache } from '../modules/module-cache.js';
import type { OutputLog } from './committer.js';
import type { Exchange } from './exchange.js';
import type { Remote } from './sequencer.js';
import { Worker } from './worker.js';
import type { StartWorker } from './worker-group.js';

const READ_BYTES = 1_000_000;

export class MemoryLog implements Log, SyncedLog {
  readonly answered: number = 0;
  protected readonly entries: Buffer[] = [];
  private trimmed = 0;

  /** Every entry counts as synced at once, and `appended` is told. */
  constructor(private readonly appended: () => void = () => {}) {}

  get readable(): number {
    return this.trimmed + this.entries.length;
  }

  get synced(): number {
    return this.readable;
  }

  append(kind: EntryKind, source: number, message: RawMessage): void {
    const out = new ByteWriter(0);
    writeEntry(out, kind, source, message, Date.now());
    this.entries.push(out.bytes());
    this.appended();
  }

  async sync(): Promise<void> {}

  async answer(_through: number): Promise<void> {}

  async read(from: number): Promise<EntryRange> {
    const start = from - 1 - this.trimmed;
    let end = start;
    for (let size = 0; end < this.entries.length && size < READ_BYTES; end++) size += this.entries[end].length;
    return { first: from, count: end - start, bytes: Buffer.concat(this.entries.slice(start, end)) };
  }

  /** Forgets the entries up to that one. */
  trim(through: number): void {
    this.trimmed += this.entries.splice(0, through - this.trimmed).length;
  }
}

export class MemoryStateStore implements StateStore {
  private checkpoint: Checkpoint | undefined;
  private readonly tables = new Map<number, Map<string, StateRow>>();

  async latest(): Promise<Checkpoint | undefined> {
    return this.checkpoint;
  }

  async rows(table: number, groups: number[]): Promise<Uint8Array> {
    const [out, wanted] = [new ByteWriter(), new Set(groups)];
    for (const row of this.tables.get(table)?.values() ?? []) if (wanted.has(row.group)) writeStateRow(out, row);
    return out.bytes();
  }

  async commit({ seq, summary, changes, tables }: CheckpointChanges): Promise<void> {
    for (const { table, rows } of changes) {
      const stored = this.tables.get(table) ?? new Map<string, StateRow>();
      this.tables.set(table, stored);
      for (const row of readStateRows(rows)) {
        if (row.value.length === 0) stored.delete(`${row.group} ${row.key}`);
        else stored.set(`${row.group} ${row.key}`, { ...row, value: Buffer.from(row.value), unsaved: false });
      }
    }
    for (const table of this.tables.keys()) if (!tables.includes(table)) this.tables.delete(table);
    this.checkpoint = { seq, summary };
  }
}

export class MemoryOutbox implements OutputLog {
  through = 0;
  readonly records: OutputRecord[] = [];

  append(through: number, { bytes }: EncodedRecords): void {
    this.through = through;
    for (const record of readOutputRecords(asBuffer(bytes))) this.records.push(record);
  }

  async sync(): Promise<void> {}
}

/** Runs a delivery later. Those of one channel, which is a sender and a receiver, must keep their order. */
export type Deliver = (channel: string, delivery: () => void) => void;

/** Starts workers in the caller's own thread. `modules` gives each its cache, if not the usual one. */
export function workersInThread(
  codecs: Codecs,
  deliver: Deliver = (_channel, delivery) => queueMicrotask(delivery),
  modules?: () => ModuleCache,
): StartWorker {
  const workers = new Map<number, Worker>();
  return (partition, listener) => {
    const later = (channel: string, delivery: () => void): void =>
      deliver(channel, () => {
        try {
          if (workers.get(partition) === worker) delivery();
        } catch (error) {
          listener.died({ error: error as Error });
        }
      });
    const exchange: Exchange = {
      send: (peer, message) => later(`${partition}>${peer}`, () => workers.get(peer)?.receive(partition, message)),
      report: (event) => later(`${partition}>`, () => listener.event(event)),
    };
    const worker: Worker = new Worker(partition, exchange, codecs, modules?.());
    workers.set(partition, worker);
    return {
      ...remoteInThread<Worker>([worker], (delivery) => later(`>${partition}`, delivery)),
      async stop() {
        if (workers.get(partition) === worker) workers.delete(partition);
        worker.closePools(worker.pools);
      },
    };
  };
}

/** Calls objects of this thread as if they were on another one. */
export function remoteInThread<Calls>(targets: object[], later: (delivery: () => void) => void): Remote<Calls> {
  const tell = (method: string, args: unknown[]): void => later(() => callOn(targets, method, args));
  const call = (method: string, args: unknown[]): Promise<unknown> =>
    new Promise((resolve) => later(() => resolve((async () => callOn(targets, method, args))())));
  return { tell, call } as Remote<Calls>;
}
