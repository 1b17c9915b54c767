/** Dead letters in their topic. A letter's number is its offset plus one, so numbers rise with gaps. */
import { ContraflowError } from '../../base/errors.js';
import { NumberSet } from '../../base/number-set.js';
import { Turns } from '../../base/waiting.js';
import { BEGINNING } from '../../kafka/follower.js';
import type { KafkaMessage } from '../../kafka/library.js';
import { parseDeadLetter } from '../../runtime/engine/dead-letter.js';
import {
  DEFAULT_LIMIT,
  matches,
  type NumberedLetter,
  type RetryEntry,
  retryEntryOf,
} from '../../runtime/observe/dead-letters.js';
import type { DeadLetterFilter, WorkflowInspection } from '../../runtime/public/handles.js';
import type { Plan } from '../../workflow/plan.js';
import { topologyOf } from '../../workflow/topology.js';
import type { NodeContext } from '../context.js';
import { PIECE_BYTES, unstamped } from '../formats.js';
import type { Ingress } from '../io/ingress.js';
import { EXPENDABLE } from '../tasks/letter-message.js';

const READ_MS = 60_000;
const DELETED_AT_ONCE = 10_000;
const PURGED = 'letters-purged';

/** Letters before `offset` are hidden until Kafka's compaction deletes them. */
interface Purged {
  offset: number;
  count: number;
}

export const purgedLetters = ({ control }: NodeContext): Purged => control.table.get(PURGED) ?? { offset: 0, count: 0 };

export class Letters {
  /** The topic has one listener at a time. */
  private readonly turns = new Turns();
  /** Retried here, and perhaps not yet seen by the sequencer. */
  private retriedHere = new NumberSet();

  constructor(
    private readonly context: NodeContext,
    private readonly ingress: Ingress,
  ) {}

  async list({
    limit = DEFAULT_LIMIT,
    ...filter
  }: DeadLetterFilter & { limit?: number } = {}): ReturnType<WorkflowInspection['deadLetters']> {
    const newest: NumberedLetter[] = [];
    let total = 0;
    await this.turns.run(() =>
      this.scan(filter, (letter) => {
        total++;
        if (newest.push(letter) > limit) newest.shift();
      }),
    );
    const { retried } = this;
    return { total, letters: newest.map((letter) => ({ ...letter, retried: retried.has(letter.number) })) };
  }

  retry(filter: DeadLetterFilter = {}): ReturnType<WorkflowInspection['retryDeadLetters']> {
    return this.turns.run(async () => {
      const plan = this.context.runningPlan() as Plan;
      const [topology, { retried: before }] = [topologyOf(plan), this];
      const left = new Map(filter.numbers?.map((number) => [number, 'there is no dead letter with this number']));
      const sent: Promise<void>[] = [];
      let page = { entries: [] as RetryEntry[], numbers: [] as number[], bytes: 0 };
      let retried = 0;
      const send = (): void => {
        const numbers = NumberSet.of(page.numbers);
        const marked = (): void => {
          this.retriedHere = this.retriedHere.with(numbers.runs);
        };
        if (page.entries.length > 0) sent.push(this.ingress.retry(page.entries, numbers).then(marked));
        sent.at(-1)?.catch(() => {});
        page = { entries: [], numbers: [], bytes: 0 };
      };
      await this.scan(
        { ...filter, includeRetried: filter.includeRetried || filter.numbers !== undefined },
        ({ number, ...letter }) => {
          const entry = before.has(number) ? 'it was already retried' : retryEntryOf(letter, plan, topology);
          if (typeof entry === 'string') return void left.set(number, entry);
          left.delete(number);
          retried++;
          page.entries.push(entry);
          page.numbers.push(number);
          page.bytes += entry.message.payload.length;
          if (page.bytes > PIECE_BYTES) send();
        },
      );
      send();
      await Promise.all(sent);
      return { retried, left: [...left].map(([number, why]) => ({ number, why })).sort((a, b) => a.number - b.number) };
    });
  }

  purge(): ReturnType<WorkflowInspection['purgeDeadLetters']> {
    return this.turns.run(async () => {
      const { control, writer, topics } = this.context;
      const { table } = control;
      const keys: string[] = [];
      let purged = 0;
      const offset = await this.scan({ includeRetried: true }, (_, key) => {
        purged++;
        if (key && key.toString() !== EXPENDABLE) keys.push(key.toString());
      });
      while (keys.length > 0) {
        const some = keys.splice(-DELETED_AT_ONCE);
        await Promise.all(some.map((key) => writer.send({ topic: topics.letters, partition: 0, key, value: null })));
      }
      await table.put(PURGED, { offset, count: purgedLetters(this.context).count + purged } satisfies Purged);
      await table.catchUp();
      return { purged };
    });
  }

  private get retried(): NumberSet {
    return this.retriedHere.with(this.context.progress.sequencer?.retried ?? []);
  }

  /** Visits the letters that match, oldest first, up to an empty message of its own. Gives that message's offset. */
  private async scan(
    { numbers, includeRetried, ...filter }: DeadLetterFilter,
    visit: (letter: NumberedLetter, key: Buffer | null) => void,
  ): Promise<number> {
    const { writer, follower, topics, changed } = this.context;
    const end = await writer.send({ topic: topics.letters, partition: 0, key: EXPENDABLE, value: null });
    const { retried } = this;
    let outcome: 'read' | Error | undefined;
    const finish = (how: unknown): void => {
      outcome = how as typeof outcome;
      changed.notify();
    };
    const take = (message: KafkaMessage): void => {
      const number = message.offset + 1;
      if (message.offset >= end) finish('read');
      if (
        outcome ||
        !message.value ||
        (numbers && !numbers.includes(number)) ||
        (!includeRetried && retried.has(number))
      )
        return;
      const letter = parseDeadLetter(unstamped(message).toString());
      if (matches(letter, filter)) visit({ number, ...letter }, message.key);
    };
    const offset = purgedLetters(this.context).offset || BEGINNING;
    const following = follower.follow({ topic: topics.letters, partition: 0, offset }, take, finish);
    await changed.until(() => outcome !== undefined, READ_MS);
    following.stop();
    if (outcome === 'read') return end;
    throw outcome ?? new ContraflowError('UNAVAILABLE', 'Kafka did not give the dead letters in time');
  }
}
