import '../../src/app/connectors.js';
import { expect, test } from 'vitest';
import { settingsOrThrow } from '../../src/connector/settings.js';
import { postgresSink } from '../../src/sinks/database/postgres.js';
import { secretsAt } from '../../src/workflow/secrets.js';

const read = (settings) =>
  settingsOrThrow(postgresSink, { type: 'postgres', from: 'in', url: 'postgres://db/fleet', table: 't', ...settings });

test.each(['postgresql://van:p%40ss@db:5433/fleet?sslmode=require', 'postgres://van@/fleet?host=/run/postgresql'])(
  '%s is an address',
  (url) => expect(read({ url: `${url}\n`, key: 'n' })).toMatchObject({ url, key: ['n'], timeout: 30_000 }),
);

test.each([
  [{ url: 'jdbc:postgresql://van:hunter2@db/fleet' }, 'is not a PostgreSQL address'],
  [{ url: 'postgres://van:a/hunter2@db/fleet' }, 'write / as %2F'],
  [{ url: 'postgres://van:12#hunter2@db/fleet' }, '# as %23'],
  [{ url: 'postgres://van:12?hunter2@db/fleet' }, '? as %3F'],
  [{ url: 'postgres://van:hunter2@db/fleet?sslmode=required' }, 'unknown sslmode'],
  [{ table: 'a.b.c' }, 'TABLE or SCHEMA.TABLE'],
  [{ table: 'ä'.repeat(32) }, '63 bytes'],
  [{ table: 'fleet.contraflow_positions' }, 'its own position'],
])('%o is refused, and no password is shown', (settings, message) => {
  expect(() => read(settings)).toThrow(message);
  expect(() => read(settings)).not.toThrow('hunter2');
});

test('the password of an address is a secret, and its role is not', () => {
  const secretsOf = (url: string) => secretsAt(['sinks', 'db', 'url'], url);
  expect(secretsOf('postgres://van:hunter2@db/fleet')).toContain('hunter2');
  expect(secretsOf('postgres://postgres@db/fleet')).not.toContain('postgres');
});
