/** Shows whether a version's output depends on something that a restart or a swap would lose. */
import { isDeepStrictEqual } from 'node:util';
import type { StateStore } from '../../storage/contracts.js';
import type { InputRecord } from '../executor/recorder.js';
import { Comparison } from './comparison.js';
import type { TrialSetup, Version } from './version.js';

const MOST_RECORDS = 120;
const MOST_REBUILDS = 12;

/** Some state, and records that it has not seen. */
export interface Replay {
  rows: Uint8Array[];
  records: InputRecord[];
}

export interface Rebuilder {
  setup: TrialSetup;
  /** Evaluates the new version's module again. */
  load(): Version;
  checkpointOf(rows: Uint8Array[]): Promise<StateStore>;
  hasTime(): boolean;
}

/** False too if time runs out, or if two straight runs differ, as they do with random numbers or the wall clock. */
export async function differsWhenRebuilt({ rows, records }: Replay, rebuilder: Rebuilder): Promise<boolean> {
  const sample = { rows, records: records.slice(0, MOST_RECORDS) };
  const straight = await outputsOf(sample, MOST_RECORDS, rebuilder);
  const rebuilt = await outputsOf(sample, Math.ceil(sample.records.length / MOST_REBUILDS), rebuilder);
  if (isDeepStrictEqual(straight, rebuilt)) return false;
  return isDeepStrictEqual(straight, await outputsOf(sample, MOST_RECORDS, rebuilder)) && rebuilder.hasTime();
}

/** By key, since the order among keys follows the epochs. */
async function outputsOf(
  { rows, records }: Replay,
  recordsPerBuild: number,
  { setup, load, checkpointOf, hasTime }: Rebuilder,
): Promise<Map<string, unknown[]>> {
  const outputs = new Map<string, unknown[]>();
  const heard = (key: string, values: unknown[]): void => {
    if (values.length > 0) outputs.set(key, [...(outputs.get(key) ?? []), ...values]);
  };
  for (let at = 0, state = rows; at < records.length && hasTime(); at += recordsPerBuild) {
    const run = new Comparison({ new: load() }, setup, heard);
    await run.open(await checkpointOf(state));
    await run.play(records.slice(at, at + recordsPerBuild), hasTime);
    state = [run.stateOf('new') as Uint8Array];
    run.close();
  }
  return outputs;
}
