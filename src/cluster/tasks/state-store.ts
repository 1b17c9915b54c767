/** A task's state in compacted topics: a message for each key, under the key's group and its text. */

import { randomUUID } from 'node:crypto';
import { BEGINNING } from '../../kafka/follower.js';
import type { KafkaMessage } from '../../kafka/session.js';
import type { Outgoing, Transactor } from '../../kafka/writers.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import type { Checkpoint, CheckpointChanges, StateStore } from '../../storage/contracts.js';
import { FORMAT } from '../../storage/failures.js';
import { readStateRows, type StateRow, writeStateRow } from '../../storage/state-rows.js';
import type { Attempt } from '../attempt.js';
import type { NodeContext } from '../context.js';
import { MAX_ITEM_BYTES, stamped, unstamped } from '../formats.js';
import { taskKey } from '../progress.js';

/** No key group has this number. It begins the keys of the further pieces of a value too large for one message. */
const PIECE = 254;

const pieceKey = (key: Buffer, index: number): Buffer =>
  Buffer.concat([Buffer.of(PIECE), Buffer.from(`${index} `), key]);

/** Nor this one. It begins the key of a barrier. */
const BARRIER = 255;

/** The position is the task's last finished epoch, and the summary is its row in the progress table. */
export class KafkaStateStore implements StateStore {
  private readonly logs = new Map<number, StateLog>();

  constructor(
    private readonly context: Pick<NodeContext, 'topics' | 'progress' | 'follower' | 'writer' | 'changed'>,
    private readonly task: { name: string; partition: number },
    private readonly transactor: Pick<Transactor, 'commit'>,
    private readonly attempt: Attempt,
  ) {}

  async latest(): Promise<Checkpoint | undefined> {
    const summary = this.context.progress.task(this.task.name);
    return summary && { seq: summary.through, summary: JSON.stringify(summary) };
  }

  /** Reads up to a barrier of its own, which it cannot reach before every earlier transaction has settled. */
  async rows(table: number, groups: number[]): Promise<Uint8Array> {
    const { context, attempt } = this;
    this.logs.delete(table);
    const log = this.logOf(table);
    const { topic, partition } = log;
    const barrier = Buffer.concat([Buffer.of(BARRIER), Buffer.from(randomUUID())]);
    let whole = false;
    const take = (message: KafkaMessage): void => {
      if (barrier.equals(message.key as Buffer)) {
        whole = true;
        context.changed.notify();
      } else log.read(message);
    };
    await attempt.unlessEnding(context.writer.send({ topic, partition, key: barrier, value: null }));
    const following = context.follower.follow({ topic, partition, offset: BEGINNING }, take, attempt.fail);
    await attempt.unlessEnding(attempt.until(() => whole)).finally(following.stop);
    return log.takeRows(new Set(groups));
  }

  /** `alongside` goes in the same transaction. The topics of dropped tables are the leader's to delete. */
  commit({ seq, summary, changes, tables }: CheckpointChanges, alongside: Outgoing[] = []): Promise<void> {
    for (const table of this.logs.keys()) if (!tables.includes(table)) this.logs.delete(table);
    const rows = tables.flatMap((table) => [
      ...this.logOf(table).messages(changes.flatMap((change) => (change.table === table ? change.rows : []))),
    ]);
    const position = this.context.progress.table.message(taskKey(this.task.name), {
      ...JSON.parse(summary),
      through: seq,
    });
    return this.transactor.commit([...alongside, ...rows, position]);
  }

  private logOf(table: number): StateLog {
    const log = this.logs.get(table) ?? new StateLog(this.context.topics.state(table), this.task.partition);
    this.logs.set(table, log);
    return log;
  }
}

/** One table's partition. It does no I/O. */
export class StateLog {
  private readonly latest = new Map<string, KafkaMessage>();
  /** How many further pieces each large value has stored, so that none outlives it. */
  private readonly pieces = new Map<string, number>();

  constructor(
    readonly topic: string,
    readonly partition: number,
  ) {}

  read(message: KafkaMessage): void {
    const name = (message.key as Buffer).toString('latin1');
    if (message.value) this.latest.set(name, message);
    else this.latest.delete(name);
  }

  /** Hands over all that was read, as rows. */
  takeRows(groups?: ReadonlySet<number>): Uint8Array {
    const out = new ByteWriter();
    for (const message of this.latest.values()) {
      const [name, bytes] = [message.key as Buffer, unstamped(message)];
      if (name[0] === PIECE || groups?.has(name[0]) === false) continue;
      const row = { group: name[0], key: name.toString('utf8', 1), due: bytes.readDoubleLE(0), unsaved: false };
      const first = bytes.subarray(8);
      const further = first.length < MAX_ITEM_BYTES ? [] : this.furtherPieces(name);
      if (further.length > 0) this.pieces.set(`${row.group} ${row.key}`, further.length);
      writeStateRow(out, { ...row, value: further.length > 0 ? Buffer.concat([first, ...further]) : first });
    }
    this.latest.clear();
    return out.bytes();
  }

  /** Of several changes to one key, only the last is sent. */
  *messages(changes: Uint8Array[]): Generator<Outgoing> {
    const { topic, partition, pieces } = this;
    const rows = new Map<string, StateRow>();
    for (const part of changes) for (const row of readStateRows(part)) rows.set(`${row.group} ${row.key}`, row);
    for (const [id, { group, key: text, due, value }] of rows) {
      const key = Buffer.from(`\0${text}`);
      key[0] = group;
      const first = value.length > MAX_ITEM_BYTES ? value.subarray(0, MAX_ITEM_BYTES) : value;
      yield { topic, partition, key, value: value.length > 0 ? withDue(due, first) : null };
      const [had, has] = [pieces.get(id) ?? 0, Math.ceil(value.length / MAX_ITEM_BYTES) - 1];
      for (let index = 1; index <= Math.max(had, has); index++) {
        const piece = value.subarray(index * MAX_ITEM_BYTES, (index + 1) * MAX_ITEM_BYTES);
        yield { topic, partition, key: pieceKey(key, index), value: index <= has ? stamped(piece) : null };
      }
      if (has > 0) pieces.set(id, has);
      else if (had > 0) pieces.delete(id);
    }
  }

  private furtherPieces(key: Buffer): Buffer[] {
    const found: Buffer[] = [];
    for (;;) {
      const piece = this.latest.get(pieceKey(key, found.length + 1).toString('latin1'));
      if (!piece) return found;
      found.push(unstamped(piece));
    }
  }
}

function withDue(due: number, value: Uint8Array): Buffer {
  const bytes = Buffer.allocUnsafe(9 + value.length);
  bytes[0] = FORMAT;
  bytes.writeDoubleLE(due, 1);
  bytes.set(value, 9);
  return bytes;
}
