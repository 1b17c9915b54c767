import { isRecord } from '../field-reader.js';
import type { BrokerSpec, BrokerUser } from '../spec.js';
import { userFilterProblem } from '../topic-pattern.js';
import { withForm } from './form.js';
import { choose, integer, list, mapping, named, picked, type Schema, text } from './values.js';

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
