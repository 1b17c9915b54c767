import { producerSession } from '../../kafka/connection.js';
import type { KafkaError, Producer } from '../../kafka/library.js';
import type { Session } from '../../kafka/session.js';
import { ID_HEADER, PRODUCER_DEFAULTS } from '../../kafka/writers.js';
import type { OutputRecord } from '../../storage/output-records.js';
import type { KafkaConnectionSpec } from '../../workflow/spec.js';

const POLL_MS = 2;
/** How long a producer that a refusal has stopped may take to answer for its other records. */
const LAST_ANSWER_MS = 3000;

/** With no time limit a message outlasts an outage in its place, and is not repeated. */
const NEEDED = { 'enable.idempotence': true, 'message.timeout.ms': 0, 'delivery.report.only.error': false };
/** A refused batch stops the producer, so that later records do not overtake it. */
const IN_BATCHES = { 'enable.gapless.guarantee': true };
/** Kafka refuses a batch whole, so only a batch of one tells which record is at fault. */
const SINGLY = { 'enable.gapless.guarantee': false, 'batch.num.messages': 1, 'max.in.flight': 1 };

type Answer = (error?: KafkaError) => void;

/** One producer for one topic. */
export class Sender {
  readonly session: Session<Producer>;
  /** When Kafka last answered for a record, on the monotonic clock. */
  answeredAt = 0;
  private stoppedBy: KafkaError | undefined;
  private polling: NodeJS.Timeout | undefined;

  constructor(
    connection: KafkaConnectionSpec,
    private readonly topic: string,
    /** The most bytes in a batch, or one record in each. */
    readonly batch: number | 'singly',
  ) {
    const singly = batch === 'singly';
    const needed = { ...NEEDED, ...(singly ? SINGLY : { ...IN_BATCHES, 'batch.size': batch }) };
    const report = (error: KafkaError | null, { opaque }: { opaque: Answer }): void => {
      this.answeredAt = performance.now();
      if (error && !singly) this.stoppedBy = error;
      opaque(error ?? undefined);
    };
    this.session = producerSession(connection, { defaults: PRODUCER_DEFAULTS, needed, report });
  }

  /** Gives each record's error, if it has one. After a `close` it never settles. */
  async send(records: OutputRecord[]): Promise<(KafkaError | undefined)[]> {
    const { client } = this.session;
    this.answeredAt = performance.now();
    const answers: Answer[] = [];
    this.polling = setInterval(() => {
      client.poll();
      if (!this.stoppedBy || performance.now() - this.answeredAt < LAST_ANSWER_MS) return;
      for (const answer of answers) answer(this.stoppedBy);
    }, POLL_MS);
    const sendOne = ({ id, route, payload, traceparent }: OutputRecord): Promise<KafkaError | undefined> =>
      new Promise<KafkaError | undefined>((answer) => {
        answers.push(answer);
        client.produce(this.topic, null, payload, route || undefined, undefined, answer, [
          { [ID_HEADER]: id },
          ...(traceparent ? [{ traceparent }] : []),
        ]);
      }).catch((error: KafkaError) => error);
    const errors = await Promise.all(records.map(sendOne));
    clearInterval(this.polling);
    return errors;
  }

  close(): Promise<void> {
    clearInterval(this.polling);
    return this.session.close();
  }
}
