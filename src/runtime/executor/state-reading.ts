/** Reads keyed state for those who look in, and leaves it as it was. */
import { ContraflowError, messageOf } from '../../base/errors.js';
import { toArray } from '../../operators/list.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import { type StateRow, writeStateRow } from '../../storage/state-rows.js';
import type { KeyEntry, KeyedState } from '../engine/keyed-state.js';
import { copyOf } from '../engine/packing.js';
import type { Program } from '../engine/program.js';
import type { Recorder } from '../forks/recorder.js';
import type { KeyState } from '../public/handles.js';

/** Of further keys, for a whole pool. In a cluster, a node's answer must fit in one message. */
const MAX_COPY_BYTES = 3 * 2 ** 20;

export interface StateCopy {
  rows: Uint8Array;
  /** The journal entry of the newest record that these rows have seen. */
  seq: number;
  /** No key of this part of the pool is left out. */
  whole: boolean;
}

/** The rows of these keys, of the broadcast state, and of this part's share of up to `others` further keys. */
export function copyState({ state, seq, parts }: Recorder, keys: string[], others: number): StateCopy {
  const wanted = new Set(keys);
  const further: string[] = [];
  let whole = true;
  for (const key of state.keys()) {
    whole = further.length < others / parts;
    if (!whole) break;
    if (!wanted.has(key)) further.push(key);
  }
  const out = new ByteWriter();
  for (const key of further) {
    if (out.length >= MAX_COPY_BYTES / parts) {
      whole = false;
      break;
    }
    writeStateRow(out, rowOf(state.get(key) as KeyEntry));
  }
  return { rows: new Uint8Array(Buffer.concat([state.copy(wanted), out.bytes()])), seq, whole };
}

export function rowOf(entry: KeyEntry, value = entry.bytes()): StateRow {
  return { group: entry.group, key: entry.key, due: entry.due, value, unsaved: false };
}

/** A key's states as the running version would read them. */
export function readKey(state: KeyedState, program: Program, key: string): KeyState['states'] {
  const held = (state.get(key)?.cells ?? []).filter((cell) => !program.isWithdrawn(cell));
  const cells = held.map((cell) => {
    try {
      return cell.stamp === program.stamp ? cell : program.migrate(cell);
    } catch (error) {
      throw new ContraflowError('MODULE_INVALID', { message: messageOf(error), place: program.locate(error) });
    }
  });
  return Object.fromEntries(
    cells.map(({ name, value, timers, expires }) => [
      name,
      { value: copyOf(value), timers: toArray(timers), ...(expires < Infinity && { expires }) },
    ]),
  );
}
