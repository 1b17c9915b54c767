import '../../src/app/connectors.js';
import { expect, test } from 'vitest';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { secretsOf } from '../../src/workflow/secrets.js';

const brokerWith = (users) =>
  parseWorkflow(`broker: { users: ${users} }\nsources: { in: { type: mqtt, topic: fleet } }`, { file: 'w.yaml' }).spec
    .broker;

test('a user is a password, or a password with lists', () => {
  const { users } = brokerWith(`{ a: 007, b: { password: two, publish: [], subscribe: "alerts/{user}/#" } }`);
  expect(users).toEqual({ a: '007', b: { password: 'two', publish: [], subscribe: ['alerts/{user}/#'] } });
});

test('only the passwords are secret', () => {
  const broker = brokerWith('{ a: first, publish: second, c: { password: third, publish: [fleet], subscribe: out } }');
  expect([...secretsOf({ broker })]).toEqual(['first', 'second', 'third']);
});

test.each([
  ['{ a: { subscribe: out } }', /broker\.users\.a\.password is missing/],
  ['{ a: { password: x, publish: ["fleet/{vehicle}"] } }', /users\.a\.publish\[0\] .*only field is \{user\}/],
  ['{ a: { password: x, subscribe: "a/#/b" } }', /users\.a\.subscribe .*"#" must be a whole level/],
  ['{ a: { password: x, subscibe: out } }', /not a known key.*subscribe/s],
])('%s is refused', (users, message) => {
  expect(() => brokerWith(users)).toThrow(message);
});
