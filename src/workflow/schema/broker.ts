/** The `broker` block, and the rules for an embedded broker that other machines can reach. */

import type { Problem } from '../../base/errors.js';
import { isLoopback } from '../../base/listening.js';
import { isRecord } from '../field-reader.js';
import type { BrokerSpec, BrokerUser } from '../spec.js';
import { userFilterProblem } from '../topics.js';
import { choose, integer, list, mapping, named, picked, type Schema, text, withForm } from './values.js';

const pemFile = text('the path of a PEM file');
const password = text('a password');
const filter = text('a topic filter, such as "fleet/{user}/#"', userFilterProblem);
const filters: Schema<string[]> = withForm(
  picked((input) => (Array.isArray(input) ? filter.array() : list(filter))),
  { kind: 'list', item: filter, mayBeEmpty: true },
);

const detailed: Schema<BrokerUser> = mapping({ password, publish: filters.optional(), subscribe: filters.optional() });
const user = choose<string | BrokerUser>([password, detailed], (input) => (isRecord(input) ? detailed : password));
const users = named(user, 'a map such as { NAME: PASSWORD }').refine(
  (given) => Object.keys(given).length > 0,
  'is empty, so nobody could connect',
);

export const broker: Schema<BrokerSpec> = mapping({
  host: text('a host name or an IP address').default('127.0.0.1'),
  port: integer(0, 65_535).default(1883),
  tls: mapping({ cert: pemFile, key: pemFile }).optional(),
  users: users.optional(),
});

export function openBrokerProblem({ host, users }: BrokerSpec): Problem | undefined {
  if (isLoopback(host) || Object.keys(users ?? {}).length > 0) return undefined;
  return {
    message: `the embedded broker will not listen on ${host}, beyond this machine, with no passwords`,
    hint: `Add users to it, as in broker: { users: { vans: "\${VANS_PASSWORD}" } }, or set its host to 127.0.0.1.`,
  };
}

export function plainBrokerWarning({ host, tls }: BrokerSpec): Problem | undefined {
  if (isLoopback(host) || tls) return undefined;
  return {
    message: `the embedded broker listens on ${host} in plain text, so passwords and positions can be read on the way`,
    hint: 'Add broker: { tls: { cert: FILE, key: FILE } }.',
  };
}
