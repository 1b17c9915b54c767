/**
 * The two ends of the exchange through Kafka. A `Transaction` packs batches into parcels, one for each task. A
 * `TaskInbox` gathers them, and says when a stage has all of an epoch.
 */
import type { Outgoing } from '../../kafka/writers.js';
import { addReported, type Tally } from '../../runtime/index.js';
import type { Plan } from '../../workflow/plan.js';
import { type Addressed, type Marker, type Parcel, piecesOf } from '../formats.js';
import { letterMessage } from '../outputs.js';
import { type Stage, type Stages, taskName } from '../stages.js';
import type { Topics } from '../topics.js';
import type { StageReport } from './stage-runner.js';

/** Gives each task at most one parcel, however many stages and epochs the transaction covers. */
export class Transaction {
  private readonly messages: Outgoing[] = [];
  private readonly parcels = new Map<string, { zone: string; partition: number; parcel: Parcel }>();
  private readonly stageOf = new Map<number, Stage>();

  constructor(
    private readonly sender: string,
    private readonly topics: Topics,
    private readonly stages: Stages,
    private readonly totals: Record<number, Tally>,
  ) {
    for (const stage of stages.values()) for (const { id } of stage.members) this.stageOf.set(id, stage);
  }

  /** Announces epochs to every task. */
  mark(markers: Marker[]): void {
    for (const parcel of this.parcelsFor([...this.stages.values()])) parcel.markers = markers;
  }

  /** Tells the stages that follow that this task has sent all of the stage's output up to that epoch. */
  complete(stage: number, through: number): void {
    const readers = [...this.stages.values()].filter(({ upstream }) => upstream.includes(stage));
    for (const parcel of this.parcelsFor(readers)) parcel.done.push([stage, through]);
  }

  private parcelsFor(stages: Stage[]): Set<Parcel> {
    return new Set(stages.flatMap(({ zone, partitions }) => partitions.map((at) => this.parcelFor(zone, at))));
  }

  add({ batches, tallies, deadLetters }: StageReport, plan: Plan): void {
    for (const { partition, ...addressed } of batches) {
      this.parcelFor((this.stageOf.get(addressed.node) as Stage).zone, partition).batches.push(addressed);
    }
    for (const [id, tally] of Object.entries(tallies)) {
      addReported(this.totals, Number(id), tally, plan);
    }
    for (const [, json] of deadLetters) this.messages.push(letterMessage(this.topics, json));
  }

  store(messages: Iterable<Outgoing>): void {
    for (const message of messages) this.messages.push(message);
  }

  all(): Outgoing[] {
    const pieces = [...this.parcels.values()].flatMap(({ zone, partition, parcel }) => [
      ...piecesOf(parcel, this.sender, this.topics.inbox(zone), partition),
    ]);
    return [...pieces, ...this.messages];
  }

  private parcelFor(zone: string, partition: number): Parcel {
    const name = taskName(zone, partition);
    const entry = this.parcels.get(name) ?? { zone, partition, parcel: { markers: [], batches: [], done: [] } };
    this.parcels.set(name, entry);
    return entry.parcel;
  }
}

/** The parcels that a task has read and not yet finished with. It does no I/O. */
export class TaskInbox {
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

  /** It has the epoch's marker, and every task upstream has said that it is done with that epoch. */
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
