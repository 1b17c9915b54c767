/** The rule: a source goes on from where its last reader got to, also if that was at another site. */
import type { Tick } from '../../storage/entries.js';
import type { NodeContext } from '../context.js';
import type { Shift } from '../duty.js';
import type { ReaderSummary } from '../formats.js';
import { readerKey } from '../progress.js';
import { takeOver } from '../take-over.js';

/** How long the last reader has to let a source go, before it is fenced. */
const RELEASE_MS = 2000;

export class Positions {
  readonly bySource: NonNullable<ReaderSummary['positions']>;
  /** The revision under which each source was taken up. */
  private readonly since = new Map<number, number>();

  constructor(
    private readonly context: NodeContext,
    private readonly zone: string,
    private readonly shift: Shift,
  ) {
    this.bySource = { ...context.progress.table.get<ReaderSummary>(readerKey(zone))?.positions };
  }

  async takeUp(source: number, revision: number): Promise<void> {
    const { context, shift } = this;
    const { table } = context.progress;
    this.since.set(source, revision);
    const revisionOf = ({ positions }: ReaderSummary): number => positions?.[source]?.revision ?? 0;
    const [last] = table.list<ReaderSummary>(readerKey('')).sort((a, b) => revisionOf(b.value) - revisionOf(a.value));
    if (!last || revisionOf(last.value) === 0 || last.key === readerKey(this.zone)) return;
    const summary = (): Required<ReaderSummary> => table.get(last.key) as Required<ReaderSummary>;
    const released = (): boolean => summary().lastTick.sources[source] === undefined;
    await shift.until(released, RELEASE_MS);
    if (!released()) await (await takeOver(context, `reader.${last.key.slice(readerKey('').length)}`, shift)).close();
    this.bySource[source] = { ...summary().positions[source], revision };
  }

  note({ sources }: Tick): void {
    for (const [id, revision] of this.since) {
      if (sources[id]) this.bySource[id] = { ...sources[id], revision };
    }
  }
}
