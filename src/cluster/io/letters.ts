/** Dead letters in their topic. A letter's number is its offset plus one, so numbers rise with gaps. */
import { ContraflowError } from '../../base/errors.js';
import { NumberSet } from '../../base/number-set.js';
import { Mutex } from '../../base/waiting.js';
import { BEGINNING } from '../../kafka/follower.js';
import type { KafkaMessage } from '../../kafka/session.js';
import {
  type LetterQuery,
  type LetterStore,
  letterCounts,
  type NumberedLetter,
  parseDeadLetter,
  type RetryEntry,
} from '../../runtime/index.js';
import type { NodeContext } from '../context.js';
import { PIECE_BYTES, unstamped } from '../formats.js';
import { EXPENDABLE } from '../outputs.js';
import type { Ingress } from './journal.js';

const READ_MS = 60_000;
const DELETED_AT_ONCE = 10_000;
const PURGED = 'letters-purged';

/** Letters before `offset` are hidden until Kafka's compaction deletes them. */
interface Purged {
  offset: number;
  count: number;
}

export const purgedLetters = ({ control }: NodeContext): Purged => control.table.get(PURGED) ?? { offset: 0, count: 0 };

export class TopicLetters implements LetterStore {
  /** The topic has one listener at a time. */
  private readonly turns = new Mutex();
  /** Retried here, and perhaps not yet seen by the sequencer. */
  private retriedHere = new NumberSet();

  constructor(
    private readonly context: NodeContext,
    private readonly ingress: Ingress,
  ) {}

  /** A page is small enough for its retries to fit in one Kafka message. */
  read(
    { numbers, includeRetried }: LetterQuery,
    visit: (page: NumberedLetter[]) => Promise<void> | void,
  ): Promise<number> {
    return this.turns.run(async () => {
      const retried = this.retried();
      const page: NumberedLetter[] = [];
      const visits: Promise<void>[] = [];
      let [covered, bytes] = [0, 0];
      const turnPage = (): void => {
        visits.push(Promise.resolve(visit(page.splice(0))));
        visits.at(-1)?.catch(() => {});
        bytes = 0;
      };
      await this.scan((message) => {
        const number = message.offset + 1;
        if ((numbers && !numbers.includes(number)) || (!includeRetried && retried.has(number))) return;
        const json = unstamped(message);
        page.push({ number, ...parseDeadLetter(json.toString()) });
        covered++;
        bytes += json.length;
        if (bytes > PIECE_BYTES) turnPage();
      });
      turnPage();
      await Promise.all(visits);
      return covered;
    });
  }

  retried(): NumberSet {
    return this.retriedHere.with(this.context.progress.sequencer?.retried ?? []);
  }

  counts(): ReturnType<typeof letterCounts> {
    return letterCounts(this.retried(), purgedLetters(this.context).offset);
  }

  async resend(entries: RetryEntry[], letters: NumberSet): Promise<void> {
    await this.ingress.retry(entries, letters);
    this.retriedHere = this.retriedHere.with(letters.runs);
  }

  purge(): Promise<number> {
    return this.turns.run(async () => {
      const { control, writer, topics } = this.context;
      const { table } = control;
      const keys: string[] = [];
      let purged = 0;
      const offset = await this.scan(({ key }) => {
        purged++;
        if (key && key.toString() !== EXPENDABLE) keys.push(key.toString());
      });
      while (keys.length > 0) {
        const some = keys.splice(-DELETED_AT_ONCE);
        await Promise.all(some.map((key) => writer.send({ topic: topics.letters, partition: 0, key, value: null })));
      }
      await table.put(PURGED, { offset, count: purgedLetters(this.context).count + purged } satisfies Purged);
      await table.catchUp();
      return purged;
    });
  }

  /** Visits the letters, oldest first, up to an empty message of its own. Gives that message's offset. */
  private async scan(visit: (letter: KafkaMessage) => void): Promise<number> {
    const { writer, follower, topics, changed } = this.context;
    const end = await writer.send({ topic: topics.letters, partition: 0, key: EXPENDABLE, value: null });
    let outcome: 'read' | Error | undefined;
    const finish = (how: unknown): void => {
      outcome = how as typeof outcome;
      changed.notify();
    };
    const take = (message: KafkaMessage): void => {
      if (message.offset >= end) finish('read');
      if (!outcome && message.value) visit(message);
    };
    const offset = purgedLetters(this.context).offset || BEGINNING;
    const following = follower.follow({ topic: topics.letters, partition: 0, offset }, take, finish);
    await changed.until(() => outcome !== undefined, READ_MS);
    following.stop();
    if (outcome === 'read') return end;
    throw outcome ?? new ContraflowError('UNAVAILABLE', 'Kafka did not give the dead letters in time');
  }
}
