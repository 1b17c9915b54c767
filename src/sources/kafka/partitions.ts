import type { Consumer, Position } from '../../kafka/library.js';
import { missingTopic, type Session } from '../../kafka/session.js';
import type { KafkaSourceSpec } from '../../workflow/spec.js';
import type { Offsets } from './offsets.js';

/** Gives each partition of the topic an offset, and lists them. `fixed` is called in the same run as any change. */
export async function findPartitions(
  session: Session<Consumer>,
  topic: string,
  start: KafkaSourceSpec['start'],
  offsets: Offsets,
  fixed: () => void,
): Promise<Required<Position>[]> {
  const partitions = await session.partitions(topic);
  // All that is in a partition or topic made since the first look is new, so `latest` must not skip it.
  const first = !offsets.knows(topic);
  const found: Record<number, number> = {};
  for (const partition of partitions.filter((id) => offsets.next({ topic, partition: id }) === undefined)) {
    const { lowOffset, highOffset } = await session.range(topic, partition);
    found[partition] = first && start === 'latest' ? highOffset : lowOffset;
  }
  if (first || Object.keys(found).length > 0) {
    offsets.add(topic, found);
    fixed();
  }
  if (partitions.length === 0) throw new Error(missingTopic(topic));
  return partitions.map((partition) => ({ topic, partition, offset: offsets.next({ topic, partition }) as number }));
}
