import { KEY_GROUPS } from '../../base/key-groups.js';
import type { ClusterSpec } from '../spec.js';
import { providers } from './scheduling.js';
import { duration, integer, list, mapping, named, type Schema, scalar, text } from './values.js';

const ADDRESS = 'an address such as kafka1:9092';

const addresses = scalar(ADDRESS, (value) => {
  const parts = value.split(',').map((part) => part.trim());
  return parts.every((part) => /^(\[[\da-f:.]+\]|[^\s:/@]+)(:\d{1,5})?$/i.test(part)) ? parts : undefined;
});

/** A list, or addresses with commas between them, as Kafka's own tools take them. */
export const brokers = list(addresses).transform((lists) => lists.flat());
export const settings = named(text(), 'a map of librdkafka settings, such as { security.protocol: ssl }');
export const topicName = scalar('a name of ASCII letters, digits, ".", "-" and "_"', (value) =>
  /^[\w.-]{1,200}$/.test(value) && !/^\.\.?$/.test(value) ? value : undefined,
);

export const cluster: Schema<Omit<ClusterSpec, 'prefix'> & { prefix?: string }> = mapping({
  brokers,
  settings: settings.default(() => ({})),
  prefix: topicName.optional(),
  partitions: integer(1, KEY_GROUPS).default(6),
  replication: integer(1, 9).optional(),
  retention: duration().prefault('7d'),
  providers: providers.optional(),
});
