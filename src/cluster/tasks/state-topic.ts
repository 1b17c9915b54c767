/** A table's state in its compacted topic: one message for each key, under the key's group and its text. */
import { randomUUID } from 'node:crypto';
import { BEGINNING } from '../../kafka/follower.js';
import type { KafkaMessage } from '../../kafka/library.js';
import type { Outgoing } from '../../kafka/writers.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import { readStateRows, writeStateRow } from '../../storage/state-rows.js';
import type { NodeContext } from '../context.js';
import type { Shift } from '../duty.js';
import { FORMAT, unstamped } from '../formats.js';

/** No key group has this number. */
const BARRIER = 255;

/** Of several changes to one key, only the last is sent. */
export function stateMessages(topic: string, partition: number, changes: Uint8Array[]): Iterable<Outgoing> {
  const latest = new Map<string, Outgoing>();
  for (const rows of changes) {
    for (const { group, key, due, value } of readStateRows(rows)) {
      const name = Buffer.from(`\0${key}`);
      name[0] = group;
      latest.set(`${group} ${key}`, {
        topic,
        partition,
        key: name,
        value: value.length > 0 ? withDue(due, value) : null,
      });
    }
  }
  return latest.values();
}

function withDue(due: number, value: Uint8Array): Buffer {
  const bytes = Buffer.allocUnsafe(9 + value.length);
  bytes[0] = FORMAT;
  bytes.writeDoubleLE(due, 1);
  bytes.set(value, 9);
  return bytes;
}

/** Reads up to a barrier of its own, which it cannot reach before every earlier transaction has settled. */
export async function restoreTable(
  context: NodeContext,
  table: number,
  partition: number,
  shift: Shift,
): Promise<Uint8Array> {
  const topic = context.topics.state(table);
  const barrier = Buffer.concat([Buffer.of(BARRIER), Buffer.from(randomUUID())]);
  const latest = new Map<string, KafkaMessage>();
  let whole = false;
  const take = (message: KafkaMessage): void => {
    const key = message.key as Buffer;
    if (key.equals(barrier)) {
      whole = true;
      context.changed.notify();
    } else if (message.value) latest.set(key.toString('latin1'), message);
    else latest.delete(key.toString('latin1'));
  };
  await shift.during(context.writer.send({ topic, partition, key: barrier, value: null }));
  const following = context.follower.follow({ topic, partition, offset: BEGINNING }, take, shift.fail);
  await shift.until(() => whole).finally(following.stop);

  const out = new ByteWriter();
  for (const message of latest.values()) {
    const [key, bytes] = [message.key as Buffer, unstamped(message)];
    const row = { group: key[0], key: key.toString('utf8', 1), due: bytes.readDoubleLE(0), value: bytes.subarray(8) };
    writeStateRow(out, { ...row, unsaved: false });
  }
  return out.bytes();
}
