import { setTimeout as sleep } from 'node:timers/promises';
import type { KafkaConnectionSpec } from '../workflow/spec.js';
import { CALL_MS, producerSession } from './connection.js';
import type { Callback, KafkaError, Producer } from './library.js';
import { type Session, WAIT_MS } from './session.js';
import { type Outgoing, PRODUCER_DEFAULTS, produce } from './writers.js';

/** Also how long the open transaction of a node that nobody replaces holds its readers up. */
const TRANSACTION_MS = 20_000;
const AGAIN_MS = 10;

/** Writes under one transactional id. After any rejection the outcome is unknown: make another, and read what is stored. */
export class Transactor {
  private readonly session: Session<Producer>;
  /** Not `Turns`: a commit must not follow one that failed. */
  private committing: Promise<void> = Promise.resolve();

  /** While `hurried` holds, a slow Kafka is given up on sooner. */
  constructor(
    connection: KafkaConnectionSpec,
    id: string,
    private readonly hurried: () => boolean,
  ) {
    const defaults = { ...PRODUCER_DEFAULTS, 'transaction.timeout.ms': TRANSACTION_MS };
    this.session = producerSession(connection, { defaults, needed: { 'transactional.id': id } }, CALL_MS);
  }

  /** Fences every earlier holder of the id, and settles that holder's open transaction. */
  async fence(): Promise<void> {
    await this.session.reach();
    await this.persist((done) => this.session.client.initTransactions(WAIT_MS, done));
  }

  /** All or nothing, in call order. */
  commit(messages: Iterable<Outgoing>): Promise<void> {
    const { client } = this.session;
    this.committing = this.committing.then(async () => {
      await this.session.call((done) => client.beginTransaction(done));
      for (const message of messages) produce(client, message);
      await this.persist((done) => client.commitTransaction(WAIT_MS, done));
      client.poll();
    });
    return this.committing;
  }

  close(): Promise<void> {
    return this.session.close();
  }

  /** In short calls, so that a slow link holds no thread for long and still gets a large transaction through. */
  private async persist(call: (done: Callback) => void): Promise<void> {
    for (const began = performance.now(); ; await sleep(AGAIN_MS)) {
      try {
        return await this.session.call(call);
      } catch (error) {
        const limitMs = this.hurried() ? CALL_MS : TRANSACTION_MS;
        if (!(error as KafkaError).isRetriable || performance.now() - began > limitMs) throw error;
      }
    }
  }
}
