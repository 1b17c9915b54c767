import { randomUUID } from 'node:crypto';
import { BEGINNING } from '../../kafka/follower.js';
import type { KafkaMessage } from '../../kafka/library.js';
import type { Attempt } from '../attempt.js';
import type { NodeContext } from '../context.js';
import type { StateLog } from './state-log.js';

/** No key group has this number. */
const BARRIER = 255;

/** Reads up to a barrier of its own, which it cannot reach before every earlier transaction has settled. */
export async function restoreTable(context: NodeContext, log: StateLog, attempt: Attempt): Promise<Uint8Array> {
  const { topic, partition } = log;
  const barrier = Buffer.concat([Buffer.of(BARRIER), Buffer.from(randomUUID())]);
  let whole = false;
  const take = (message: KafkaMessage): void => {
    if (barrier.equals(message.key as Buffer)) {
      whole = true;
      context.changed.notify();
    } else log.read(message);
  };
  await attempt.unlessEnding(context.writer.send({ topic, partition, key: barrier, value: null }));
  const following = context.follower.follow({ topic, partition, offset: BEGINNING }, take, attempt.fail);
  await attempt.unlessEnding(attempt.until(() => whole)).finally(following.stop);
  return log.takeRows();
}
