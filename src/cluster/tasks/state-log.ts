/** A table's state as the messages of a compacted topic: one for each key, under the key's group and its text. */
import type { KafkaMessage } from '../../kafka/library.js';
import type { Outgoing } from '../../kafka/writers.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import { FORMAT } from '../../storage/failures.js';
import { readStateRows, type StateRow, writeStateRow } from '../../storage/state-rows.js';
import { MAX_ITEM_BYTES, stamped, unstamped } from '../formats.js';

/** No key group has this number. It begins the keys of the further pieces of a value too large for one message. */
const PIECE = 254;

const pieceKey = (key: Buffer, index: number): Buffer =>
  Buffer.concat([Buffer.of(PIECE), Buffer.from(`${index} `), key]);

/** One task's partition. It does no I/O. */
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
  takeRows(): Uint8Array {
    const out = new ByteWriter();
    for (const message of this.latest.values()) {
      const [name, bytes] = [message.key as Buffer, unstamped(message)];
      if (name[0] === PIECE) continue;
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
