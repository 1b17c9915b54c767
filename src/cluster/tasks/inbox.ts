/** The rule: a stage runs an epoch once it has the marker, and every task upstream has said that it is done with it. */
import type { Addressed, Marker, Parcel } from '../formats.js';
import { type Stage, type Stages, taskName } from '../stages.js';

/** The parcels that a task has read and not yet finished with. It does no I/O. */
export class Inbox {
  private readonly epochs = new Map<number, { marker: Marker; batches: Addressed[] }>();
  private readonly done = new Map<string, number>();
  /** With the last epoch that each speaks of. */
  private parcels: { offset: number; last: number }[] = [];

  /** `through`: the last epoch that all of the task's stages have finished. */
  constructor(private through: number) {}

  /** The first epoch with work left. A task gets no markers while it has no stages, so there may be a gap before it. */
  get oldest(): Marker | undefined {
    return this.epochs.values().next().value?.marker;
  }

  /** Where reading must resume after a restart; Infinity if nothing that was read is needed. */
  get oldestOffset(): number {
    return this.parcels.reduce((least, { offset }) => Math.min(least, offset), Infinity);
  }

  add(sender: string, offset: number, { markers, batches, done }: Parcel): void {
    const last = Math.max(markers.at(-1)?.epoch ?? -1, ...done.map(([, epoch]) => epoch));
    if (last <= this.through) return;
    this.parcels.push({ offset, last });
    for (const marker of markers)
      if (marker.epoch > this.through) this.epochs.set(marker.epoch, { marker, batches: [] });
    // Nobody can answer a marker before it is committed, so it is always read before its batches.
    for (const batch of batches) this.epochs.get(batch.epoch)?.batches.push(batch);
    for (const [stage, epoch] of done) this.done.set(`${stage} ${sender}`, epoch);
  }

  isReady(stage: Stage, stages: Stages, epoch: number, revision: number): boolean {
    if (this.epochs.get(epoch)?.marker.revision !== revision) return false;
    return stage.upstream.every((id) => {
      const { zone, partitions } = stages.get(id) as Stage;
      return partitions.every((partition) => (this.done.get(`${id} ${taskName(zone, partition)}`) ?? -1) >= epoch);
    });
  }

  /** Hands over the stage's batches. */
  take({ members }: Stage, epoch: number): { marker: Marker; batches: Addressed[] } {
    const entry = this.epochs.get(epoch) as { marker: Marker; batches: Addressed[] };
    const isMine = ({ node }: Addressed): boolean => members.some(({ id }) => id === node);
    const batches = entry.batches.filter(isMine);
    entry.batches = entry.batches.filter((batch) => !isMine(batch));
    return { marker: entry.marker, batches };
  }

  finish(through: number): void {
    this.through = through;
    for (const epoch of this.epochs.keys()) if (epoch <= through) this.epochs.delete(epoch);
    this.parcels = this.parcels.filter(({ last }) => last > through);
  }
}
