/** The settings that say where a database is. */

import { positiveDuration, type Schema, scalar, text } from '../workflow/schema/values.js';

const URL_FORM = 'an address such as postgres://user:password@host:5432/database';
const SSL_MODES = ['disable', 'allow', 'prefer', 'require', 'no-verify', 'verify-ca', 'verify-full'];

// No message quotes the address, since it holds a password.
export const postgresUrl: Schema<string> = scalar(URL_FORM, (written, refuse) => {
  const url = written.trim();
  if (!/^postgres(ql)?:\/\//i.test(url)) return refuse('is not a PostgreSQL address', `It takes ${URL_FORM}.`);
  // The address of a Unix socket may have a user and no host.
  const parsed = URL.parse(url.replace('@/', '@localhost/'));
  const names = [parsed?.pathname, parsed?.hash, ...(parsed?.searchParams.keys() ?? [])];
  if (!parsed || names.some((part) => part?.includes('@'))) {
    return refuse('cannot be read; in a password, write / as %2F, ? as %3F and # as %23', `It takes ${URL_FORM}.`);
  }
  const mode = parsed.searchParams.get('sslmode');
  if (mode === null || SSL_MODES.includes(mode)) return url;
  return refuse('has an unknown sslmode', 'Choose from: disable, prefer, require, verify-ca, verify-full.');
});

export const sqlitePath: Schema<string> = text('the path of a database file', (path) =>
  path === ':memory:' ? 'a database in memory would lose its rows' : undefined,
);

export const databaseTimeout: Schema<number> = positiveDuration('30s', '1h').prefault('30s');
