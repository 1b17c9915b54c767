/** What the versions in a replay give: as lines of JSON, and in a diff only where they differ. */

import { messageOf } from '../../base/errors.js';
import { toJson } from '../../formats/encoder.js';
import type { Batch } from '../engine/batch.js';
import { addTally, count, emptyTally, MAIN_OUTPUT, noteCause, type Outcome } from '../engine/outcome.js';
import { shownFindings } from '../executor/progress.js';
import type { ReplaySummary } from '../public/replay.js';
import type { Side } from './version.js';

export type OutputCounts = Omit<ReplaySummary, 'since' | 'until' | 'messages'>;

interface Output {
  side: Side;
  batch: Batch;
  row: number;
  json: string;
}

export class ReplayOutput {
  private readonly tally = emptyTally();
  private readonly compared = { same: 0, onlyOld: 0, onlyNew: 0 };
  /** Of the epoch in hand. */
  private outputs: Output[] = [];
  private lines = '';

  constructor(private readonly shows: 'all' | 'differences' | 'nothing') {}

  get counts(): OutputCounts {
    const { out, deadLetters, findings = [], census } = this.tally;
    const { warnings = [], causes = [] } = shownFindings(findings);
    return {
      outputs: out,
      deadLetters: Object.values(deadLetters).reduce((sum, letters) => sum + letters, 0),
      causes,
      warnings: [...warnings, ...(census?.unseen.map(({ message }) => message) ?? [])],
      ...(this.shows === 'differences' && this.compared),
    };
  }

  /** About how many bytes wait. */
  get size(): number {
    return this.lines.length;
  }

  add(side: Side, { outputs, tally }: Outcome): void {
    if (side === 'new') addTally(this.tally, tally);
    const batch = this.shows === 'nothing' ? undefined : outputs.get(MAIN_OUTPUT);
    for (let row = 0; batch && row < batch.length; row++) {
      try {
        this.outputs.push({ side, batch, row, json: toJson(batch.value(row) ?? null) });
      } catch (error) {
        count(this.tally.deadLetters, 'encode');
        noteCause(this.tally, { id: batch.id(row), reason: 'encode', error: messageOf(error) });
      }
    }
  }

  endEpoch(): void {
    const isDiff = this.shows === 'differences';
    for (const { side, batch, row, json } of isDiff ? this.differences() : this.outputs) {
      this.lines += `{${isDiff ? `"only":"${side}",` : ''}"id":"${batch.id(row)}","time":${JSON.stringify(batch.time(row))},"value":${json}}\n`;
    }
    this.outputs = [];
  }

  take(): string {
    const { lines } = this;
    this.lines = '';
    return lines;
  }

  /** Two records are the same if one journal entry caused both, and their JSON is equal. */
  private differences(): Output[] {
    const { outputs, compared } = this;
    const differing = new Set(outputs);
    const unmatched = new Map<string, Output[]>();
    for (const output of outputs) {
      const likeness = `${output.batch.seq(output.row)} ${output.json}`;
      const alike = unmatched.get(likeness);
      if (!alike) unmatched.set(likeness, [output]);
      else if (alike.length === 0 || alike[0].side === output.side) alike.push(output);
      else {
        differing.delete(alike.pop() as Output);
        differing.delete(output);
        compared.same++;
      }
    }
    for (const { side } of differing) compared[side === 'old' ? 'onlyOld' : 'onlyNew']++;
    const orderOf = ({ side, batch, row }: Output): number => 2 * batch.seq(row) + Number(side === 'new');
    return [...differing].sort((a, b) => orderOf(a) - orderOf(b));
  }
}
