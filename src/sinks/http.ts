/** The HTTP sink: its settings, and what its requests hold. */

import * as z from 'zod';
import { valueOfPayload } from '../connector/connect.js';
import { defineSink } from '../connector/define.js';
import { chatQuoter } from '../formats/chat.js';
import { type BodyTemplate, bodyFiller } from '../formats/templates.js';
import { httpUrl, requestHeaders, requestTimeout } from '../http/settings.js';
import type { OutputRecord } from '../storage/output-records.js';
import { isRecord } from '../workflow/field-reader.js';
import type { Path } from '../workflow/graph.js';
import { sinkKeys } from '../workflow/schema/nodes.js';
import {
  flag,
  integer,
  mapping,
  oneOf,
  picked,
  type Refuse,
  type Schema,
  withForm,
} from '../workflow/schema/values.js';
import { templateProblem } from '../workflow/topics.js';
import type { Content, HttpSinkSpec } from './http-client.js';
import { HttpWriter, type Item } from './http-writer.js';

export interface HttpSinkSettings extends HttpSinkSpec {
  /** Makes the body of one request from each record. */
  template?: BodyTemplate;
}

const TEMPLATE_FORM = 'text, or a map such as { text: "{vehicle} has stopped" }';

const template = withForm(
  picked((input, refuse): Schema<BodyTemplate> => {
    if (typeof input === 'string' && /^\s*(?:\[\s*)?\{\s*"/.test(input)) {
      refuse('is JSON in a text, which a value could break', 'Remove the quotes around it, so that it is a map.');
    } else if (typeof input === 'string' || typeof input === 'object') checkTemplate(input, [], refuse);
    else refuse(`cannot be ${input}`, `It takes ${TEMPLATE_FORM}.`);
    return z.any();
  }),
  { kind: 'either', options: [z.string().describe(`Takes ${TEMPLATE_FORM}.`), z.looseObject({}), z.array(z.any())] },
);

function checkTemplate(part: unknown, path: Path, refuse: Refuse): void {
  const problem = typeof part === 'string' && templateProblem(part);
  if (problem) refuse(`is not valid: ${problem}`, 'A brace itself is written {{} or {}}.', path);
  if (typeof part !== 'object' || part === null) return;
  const entries: [string | number, unknown][] = Array.isArray(part) ? [...part.entries()] : Object.entries(part);
  // This is what YAML makes of {vehicle} with no quotes.
  if (isRecord(part) && entries.length === 1 && entries[0][1] === null) {
    refuse('is a map with one empty key', `For a field, write "{${entries[0][0]}}" in quotes.`, path);
  }
  for (const [key, item] of entries) checkTemplate(item, [...path, key], refuse);
}

function templateRules(given: Record<string, unknown>, refuse: Refuse): void {
  if (given.template === undefined) return;
  const hint = 'A template makes one request for each record. Remove one of the two.';
  if (String(given.body).toLowerCase() === 'ndjson') refuse('has no effect with a template', hint, ['body']);
  if (flag.safeParse(given.envelope).data) refuse('has no effect with a template', hint, ['envelope']);
  const [, type] = Object.entries(Object(given.headers)).find(([name]) => /^content-type$/i.test(name)) ?? [];
  if (typeof given.template === 'string' && /json|xml|html|form/i.test(String(type))) {
    refuse(`is plain text, so a value could break ${type}`, 'Write it as a map to send JSON.', ['template']);
  }
}

const settings: Schema<HttpSinkSettings> = mapping(
  {
    ...sinkKeys('http'),
    url: httpUrl,
    method: oneOf(['post', 'put', 'patch'])
      .transform((method) => method.toUpperCase() as HttpSinkSpec['method'])
      .prefault('post'),
    headers: requestHeaders('sink', ['content-length', 'transfer-encoding', 'contraflow-ids']).prefault({}),
    body: oneOf(['array', 'ndjson', 'record']).default('array'),
    batchSize: integer(1, 10_000).prefault('100'),
    envelope: flag.default(false),
    template: template.optional(),
    timeout: requestTimeout,
  },
  (given, refuse) => {
    templateRules(given, refuse);
    if (String(given.body).toLowerCase() === 'record' && Number(given.batchSize) > 1) {
      refuse('has no effect with "body: record"', 'Remove it, or set body to array or ndjson.', ['batchSize']);
    }
  },
);

export const httpSink = defineSink({
  description: 'Sends records to a URL as JSON, in batches.',
  settings,
  docs: {
    url: 'Where records are sent.',
    method: 'Of each request.',
    headers: 'Sent with each request.',
    body: 'How a request holds its records.',
    batchSize: 'The most records in a request.',
    envelope: 'Wraps each record, with its id.',
    template: 'The body of one request for each record. {field} is filled in from the record.',
    timeout: 'How long a request may take.',
  },
  freeForm: ['template'],
  open(spec) {
    const fill = spec.template === undefined ? undefined : bodyFiller(spec.template, chatQuoter(spec.url));
    const shape: HttpSinkSettings = fill ? { ...spec, body: 'record' } : spec;
    return new HttpWriter(shape, {
      textOf: ({ payload }) => (fill ? fill(valueOfPayload(payload)) : payload.toString()),
      limit: (records) => fittingOneRequest(records, shape),
      contentOf: (items) => contentOf(items, shape),
    });
  },
});

/** Half of the 8 KiB of headers that common servers allow. */
const MAX_IDS_BYTES = 4096;

const headerId = ({ id }: OutputRecord): string => id.replace(/[^!-~]+|[,%]/g, encodeURIComponent);

function fittingOneRequest(records: OutputRecord[], { body, envelope }: HttpSinkSpec): OutputRecord[] {
  if (body === 'record') return records.slice(0, 1);
  if (envelope) return records;
  let bytes = 0;
  return records.filter((record, index) => {
    bytes += headerId(record).length + 1;
    return index === 0 || bytes <= MAX_IDS_BYTES;
  });
}

function contentOf(batch: Item[], { body, envelope, template }: HttpSinkSettings): Content {
  const items = batch.map(({ record, text }) =>
    envelope ? `{"id":${JSON.stringify(record.id)},"record":${text}}` : text,
  );
  const text = body === 'array' ? `[${items.join(',')}]` : items.join('\n') + (body === 'ndjson' ? '\n' : '');
  const json = body === 'ndjson' ? 'application/x-ndjson' : 'application/json';
  const headers: Content['headers'] = {
    'content-type': typeof template === 'string' ? 'text/plain; charset=utf-8' : json,
  };
  if (!envelope) headers['contraflow-ids'] = batch.map(({ record }) => headerId(record)).join(',');
  return { headers, body: Buffer.from(text) };
}
