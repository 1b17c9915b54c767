/** From what a worker gave to the Kafka messages of one transaction. */
import type { Outgoing } from '../../kafka/writers.js';
import type { Tally } from '../../runtime/engine/outcome.js';
import { addReported } from '../../runtime/executor/node-findings.js';
import type { Plan } from '../../workflow/plan.js';
import { type Parcel, piecesOf } from '../formats.js';
import { type Stage, type Stages, taskName } from '../stages.js';
import type { Topics } from '../topics.js';
import type { Yield } from '../worker/protocol.js';
import { letterMessage } from './letter-message.js';

/** Gives each task at most one parcel, however many stages and epochs the transaction covers. */
export class Dispatch {
  private readonly messages: Outgoing[] = [];
  private readonly parcels = new Map<string, { zone: string; partition: number; parcel: Parcel }>();
  private readonly stageOf = new Map<number, Stage>();

  constructor(
    private readonly sender: string,
    private readonly topics: Topics,
    stages: Stages,
    private readonly totals: Record<number, Tally>,
  ) {
    for (const stage of stages.values()) for (const { id } of stage.members) this.stageOf.set(id, stage);
  }

  /** The parcels of every task that runs one of these stages. */
  parcelsFor(stages: Stage[]): Set<Parcel> {
    return new Set(stages.flatMap(({ zone, partitions }) => partitions.map((at) => this.parcelFor(zone, at))));
  }

  add({ batches, tallies, letters }: Yield, plan: Plan): void {
    for (const { partition, ...addressed } of batches) {
      this.parcelFor((this.stageOf.get(addressed.node) as Stage).zone, partition).batches.push(addressed);
    }
    for (const [id, tally] of Object.entries(tallies)) {
      addReported(this.totals, Number(id), tally, plan);
    }
    for (const [, json] of letters) this.messages.push(letterMessage(this.topics, json));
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
