/** The InfluxDB sink. A record always makes the same point, so one that is sent again overwrites only itself. */

import { STATUS_CODES } from 'node:http';
import { valueOfPayload } from '../connector/connect.js';
import { defineSink, type OpenContext } from '../connector/define.js';
import { lineWriter } from '../formats/line-protocol.js';
import { excerpt } from '../http/answers.js';
import { headerValue, httpUrl, requestTimeout } from '../http/settings.js';
import { sinkKeys } from '../workflow/schema/nodes.js';
import { integer, list, mapping, type Refuse, type Schema, text } from '../workflow/schema/values.js';
import type { CommonSinkSpec } from '../workflow/spec.js';
import { type Answer, HttpClient, type HttpSinkSpec } from './http-client.js';
import { HttpWriter, succeeded } from './http-writer.js';

/** It has a `database` for version 1 of the API, or a `bucket` for version 2. */
export interface InfluxdbSinkSpec extends CommonSinkSpec {
  url: string;
  database?: string;
  retentionPolicy?: string;
  username?: string;
  password?: string;
  bucket?: string;
  org?: string;
  token?: string;
  measurement?: string;
  tags?: string[];
  batchSize: number;
  timeout: number;
}

const name = (what: string): Schema<string> =>
  text(`the name of ${what}`, (value) =>
    /^#|[\\\p{Cc}]/u.test(value) ? 'it cannot start with "#", or hold a backslash or a line break' : undefined,
  );

function rules(given: Record<string, unknown>, refuse: Refuse): void {
  const versions = 'InfluxDB 1 takes a database, and later versions take a bucket.';
  if (!given.database && !given.bucket) refuse('needs a database or a bucket', versions);
  else if (given.database && given.bucket) refuse('cannot be given with a database', versions, ['bucket']);
  else if (given.bucket && given.retentionPolicy) refuse('has no effect with a bucket', versions, ['retentionPolicy']);
  else if (given.database && given.org) refuse('has no effect with a database', versions, ['org']);
  if (given.token && given.username) refuse('cannot be given with a token', 'Remove one of the two.', ['username']);
  if (given.password && !given.username) refuse('needs a username', 'For a token, use "token".', ['password']);
}

const settings: Schema<InfluxdbSinkSpec> = mapping(
  {
    ...sinkKeys('influxdb'),
    url: httpUrl,
    database: name('a database').optional(),
    retentionPolicy: name('a retention policy').optional(),
    username: text().optional(),
    password: text().optional(),
    bucket: text('the name of a bucket').optional(),
    org: text('the name of an organization').optional(),
    token: headerValue.optional(),
    measurement: name('a measurement').optional(),
    tags: list(text('the name of a field')).optional(),
    batchSize: integer(1, 10_000).prefault('5000'),
    timeout: requestTimeout,
  },
  rules,
);

export const influxdbSink = defineSink({
  description: 'Writes each record to InfluxDB, as a point.',
  settings,
  docs: {
    url: 'The server, such as http://localhost:8086.',
    database: 'For InfluxDB 1. It is made if it is missing.',
    retentionPolicy: "For InfluxDB 1. Left out: the database's default.",
    username: 'For InfluxDB 1.',
    password: 'For InfluxDB 1; best read from an environment variable.',
    bucket: 'For InfluxDB 2 and later. It must exist.',
    org: "The bucket's organization.",
    token: 'An API token; best read from an environment variable.',
    measurement: "Left out: the sink's name.",
    tags: 'The fields that become tags. Left out: vehicle, key, type and the like.',
    batchSize: 'The most points in a request.',
    timeout: 'How long a request may take.',
  },
  secrets: ['token'],
  route: { holds: 'time' },
  open(spec, context) {
    const { database: db, retentionPolicy: rp, bucket, org } = spec;
    const writes = db ? endpoint(spec, 'write', { db, rp }) : endpoint(spec, 'api/v2/write', { org, bucket });
    const lineOf = lineWriter({ measurement: spec.measurement ?? context.name, tags: spec.tags });
    return new HttpWriter(writes, {
      // A record that waited while the sink had another type has no time as its route.
      textOf: ({ payload, id, route }) =>
        lineOf(valueOfPayload(payload), id, /^-?[\d.]+$/.test(route) ? Number(route) : Date.now()),
      contentOf: (items) => ({
        headers: { 'content-type': 'text/plain; charset=utf-8' },
        body: Buffer.from(items.map((item) => `${item.text}\n`).join('')),
      }),
      async mend(answer, server) {
        if (!db || !answer.text.includes('database not found')) return describe(answer, server, spec);
        const refusal = await createDatabase(db, spec, context);
        return refusal && `The database "${db}" is missing, and cannot be made: ${describe(refusal, server, spec)}`;
      },
    });
  },
});

function endpoint(spec: InfluxdbSinkSpec, path: string, query: Record<string, string | undefined>): HttpSinkSpec {
  const address = new URL(spec.url);
  // Users often paste the whole address of the write API.
  address.pathname = address.pathname.replace(/(?:\/api\/v2)?(?:\/write)?\/*$/, `/${path}`);
  for (const [key, value] of Object.entries(query)) if (value) address.searchParams.set(key, value);
  address.searchParams.delete('precision');
  const headers: Record<string, string> = {};
  if (spec.token) headers.authorization = `Token ${spec.token.replace(/^(?:Token|Bearer) +/, '')}`;
  if (spec.username) {
    headers.authorization = `Basic ${Buffer.from(`${spec.username}:${spec.password ?? ''}`).toString('base64')}`;
  }
  return { ...spec, url: address.href, method: 'POST', headers, body: 'ndjson', envelope: false };
}

/** Gives the server's answer if it refuses. */
async function createDatabase(
  database: string,
  spec: InfluxdbSinkSpec,
  { signal, log }: OpenContext,
): Promise<Answer | undefined> {
  const client = await HttpClient.create(endpoint(spec, 'query', {}), signal);
  const query = new URLSearchParams({ q: `CREATE DATABASE "${database.replaceAll('"', '\\"')}"` });
  const content = { headers: { 'content-type': 'application/x-www-form-urlencoded' }, body: Buffer.from(`${query}`) };
  const answer = await client.send(content).finally(() => client.close());
  // A statement that fails is answered with 200.
  if (!succeeded(answer) || answer.text.includes('"error"')) return answer;
  log.info({ database }, 'The database was missing, and has been made');
  return undefined;
}

function describe({ status, text: body }: Answer, server: string, spec: InfluxdbSinkSpec): string {
  const credentials = spec.bucket || spec.token ? '"token"' : '"username" and "password"';
  const place = spec.bucket ? '"url", "org" and "bucket"' : '"url" and "database"';
  const suspects = status === 401 || status === 403 ? credentials : status < 405 && place;
  const words = excerpt(body, endpoint(spec, '', {}));
  return `${server} answered ${status} ${STATUS_CODES[status] ?? ''}${words && `: ${words}`}${suspects ? `; check ${suspects}` : ''}`;
}
