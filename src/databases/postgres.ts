/** One connection to PostgreSQL. It keeps nothing in the session, so it works through a pooler too. */

import { setTimeout as sleep } from 'node:timers/promises';
import type { Client, QueryConfig, QueryResult, DatabaseError as ServerError } from 'pg';
import { messageOf } from '../base/errors.js';
import { type ConnectionOptions, DatabaseError, type DatabaseReader, namedRows, type Row } from './database.js';
import { plainTypes } from './postgres-values.js';

const CONNECT_MS = 10_000;
const GOODBYE_MS = 500;
/** The server's own timeout comes first, since it names the cause and frees the locks. */
const CLIENT_PATIENCE = 1.25;
const NO_TLS = 'The server does not support SSL connections';
const SSL_SYNONYMS: Record<string, string> = { allow: 'prefer', 'no-verify': 'require' };

export async function openPostgres(url: string, options: ConnectionOptions): Promise<Postgres> {
  const { default: pg } = await import('pg');
  const [address, query] = url.split(/\?(.*)/s);
  const parameters = new URLSearchParams(query);
  const asked = parameters.get('sslmode') ?? process.env.PGSSLMODE ?? (parameters.has('ssl') ? undefined : 'prefer');
  const mode = asked && (SSL_SYNONYMS[asked] ?? asked);
  // Each sslmode then means what it does to psql.
  parameters.set('uselibpqcompat', 'true');

  const connect = (sslmode: string | undefined): Promise<Postgres> => {
    options.signal?.throwIfAborted();
    if (sslmode) parameters.set('sslmode', sslmode);
    const client = new pg.Client({
      connectionString: `${address}?${parameters}`,
      fallback_application_name: 'contraflow',
      connectionTimeoutMillis: Math.min(CONNECT_MS, options.timeoutMs),
      query_timeout: options.timeoutMs * CLIENT_PATIENCE,
      keepAlive: true,
      keepAliveInitialDelayMillis: 30_000,
      types: plainTypes(pg.types),
    });
    return new Postgres(client, options).connect();
  };
  return connect(mode).catch((error: Error) => {
    if (mode === 'prefer' && error.message.endsWith(NO_TLS)) return connect('disable');
    throw error;
  });
}

export class Postgres implements DatabaseReader {
  /** Why the connection broke, which the client does not repeat to later queries. */
  private broken: Error | undefined;
  private closing: Promise<void> | undefined;
  private readonly abort = (): void => void this.close();

  constructor(
    private readonly client: Client,
    private readonly options: ConnectionOptions,
  ) {
    client.on('error', (error) => {
      this.broken ??= error;
    });
    options.signal?.addEventListener('abort', this.abort);
  }

  async connect(): Promise<this> {
    const { client } = this;
    // A client that is ended while it connects never answers.
    const ended = new Promise((_, reject) => client.once('end', () => reject(new Error('the connection was closed'))));
    try {
      await Promise.race([client.connect(), ended]);
      return this;
    } catch (error) {
      await this.close();
      const cause = messageOf(error instanceof AggregateError ? error.errors[0] : error);
      const said = /password must be a/.test(cause) ? 'the server asks for a password, and the url has none' : cause;
      throw new DatabaseError(`Cannot connect to PostgreSQL at ${client.host}:${client.port}: ${said}`);
    }
  }

  /** The server ends a transaction whose client has vanished, so that its locks do not stop the next one. */
  async begin(access: 'READ ONLY' | 'READ WRITE'): Promise<void> {
    const limit = Math.ceil(this.options.timeoutMs);
    await this.send({
      text: `BEGIN ISOLATION LEVEL READ COMMITTED ${access};
        SET LOCAL statement_timeout = ${limit}; SET LOCAL idle_in_transaction_session_timeout = ${limit};
        SET LOCAL tcp_keepalives_idle = 30; SET LOCAL tcp_keepalives_interval = 10; SET LOCAL tcp_keepalives_count = 3;
        SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 3`,
    });
  }

  /** With no `values`, the text may hold several statements, and then gives no rows. */
  async query<Result = Row>(text: string, values?: unknown[]): Promise<Result[]> {
    return (await this.send({ text, values })).rows ?? [];
  }

  async read(query: string): Promise<Row[]> {
    await this.begin('READ ONLY');
    // The extended protocol takes only one statement, so none can follow a COMMIT.
    const { fields, rows } = await this.send({ text: query, rowMode: 'array', queryMode: 'extended' } as QueryConfig);
    await this.query('ROLLBACK');
    return namedRows(
      fields.map(({ name }) => name),
      rows,
    );
  }

  close(): Promise<void> {
    this.options.signal?.removeEventListener('abort', this.abort);
    this.closing ??= Promise.race([this.client.end(), sleep(GOODBYE_MS, undefined, { ref: false })]).then(
      () => void this.client.connection.stream.destroy(),
    );
    return this.closing;
  }

  private async send(query: QueryConfig): Promise<QueryResult> {
    try {
      return await this.client.query(query);
    } catch (thrown) {
      const { severity, code, message, detail } = (this.broken ?? thrown) as ServerError;
      if (severity) throw new DatabaseError(detail ? `${message}. ${detail}` : message, code);
      const waited = `no answer within ${(this.options.timeoutMs * CLIENT_PATIENCE) / 1000} s`;
      const { host, port } = this.client;
      const cause = message === 'Query read timeout' ? waited : message;
      throw new DatabaseError(`Lost the connection to PostgreSQL at ${host}:${port}: ${cause}`);
    }
  }
}
