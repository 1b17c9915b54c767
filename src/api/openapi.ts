/** The OpenAPI document, made from the registered routes, the schemas that check their requests, and answers.ts. */

import { readFileSync } from 'node:fs';
import * as z from 'zod';
import { errorCatalogue } from '../base/errors.js';
import { packageFile } from '../base/machine.js';
import { type JsonSchema, jsonSchemaOf, requiredKeys } from '../workflow/schema/json-schema.js';
import { formOf } from '../workflow/schema/values.js';
import { OPEN_TO } from './auth.js';
import { type About, workflowQuery } from './route.js';
import { problem } from './routes/changes.js';

export interface Route {
  method: string;
  url: string;
  about?: About;
}

/** What the build makes of answers.ts. The first two are by method and URL. */
type AnswerSchemas = Record<'Answers' | 'Events' | 'schemas', Record<string, JsonSchema | undefined>>;

const failure = z.object({
  error: z.object({ code: z.enum(Object.keys(errorCatalogue)), message: z.string(), problems: z.array(problem) }),
});

const MESSAGES = {
  required: true,
  description: "In the source's format. For JSON: an object, an array or NDJSON.",
  content: {
    'application/json': { schema: { type: ['object', 'array'] } },
    'application/x-ndjson': {},
    'application/octet-stream': {},
  },
};

/** OpenAPI 3.1 has no word for the items of a stream. */
const SUCCESS: Record<string, string | undefined> = {
  'application/x-ndjson': 'Success. The schema is that of each line.',
  'text/event-stream': "Success. For server-sent events, the schema is that of each message's data.",
};

export function openApiDocument(routes: Route[]): object {
  const { version, description } = JSON.parse(readFileSync(packageFile('package.json'), 'utf8'));
  const answers: AnswerSchemas = JSON.parse(readFileSync(packageFile('dist', 'answers.json'), 'utf8'));
  const paths: Record<string, object> = {};
  for (const route of routes) {
    const path = route.url.replace(/:(\w+)/g, '{$1}');
    paths[path] = { ...paths[path], [route.method.toLowerCase()]: operationOf(route, path, answers) };
  }
  return {
    openapi: '3.1.0',
    info: { title: 'Contraflow', version, description },
    paths,
    components: {
      schemas: answers.schemas,
      securitySchemes: {
        token: { type: 'http', scheme: 'bearer', description: '`contraflow token` shows them.' },
        basic: { type: 'http', scheme: 'basic', description: 'Any user name, with a token as the password.' },
      },
      responses: { Failure: { description: 'Refused or failed', content: asJson(inputOf(failure)) } },
    },
  };
}

function operationOf({ method, url, about }: Route, path: string, { Answers, Events }: AnswerSchemas): object {
  const usualQuery = url.startsWith('/api/v1/') ? workflowQuery : null;
  const { summary, query = usualQuery, body, answers = 'application/json', status = 200 } = about ?? ({} as About);
  const [schema, event] = [Answers, Events].map((table) => table[`${method} ${url}`]);
  const role = OPEN_TO[`${method} ${url}`] ?? 'full';
  const inPath = [...path.matchAll(/\{(\w+)\}/g)].map(([, name]) => name);
  const words = path
    .replace('/api/v1', '')
    .replace(/\{(\w+)\}$/, 'by-$1')
    .replace(/\{\w+\}/g, '')
    .match(/\w+/g) ?? ['root'];
  return {
    operationId: method.toLowerCase() + words.map((word) => word[0].toUpperCase() + word.slice(1)).join(''),
    summary,
    description:
      role === 'anyone' ? 'Needs no token.' : `Needs the ${role === 'full' ? '' : `${role} or the `}full token.`,
    security: role === 'anyone' ? [] : [{ token: [] }, ...(role === 'ingest' ? [{ basic: [] }] : [])],
    parameters: [
      ...inPath.map((name) => ({ name, in: 'path', required: true, schema: { type: 'string' } })),
      ...(query ? queryParameters(query) : []),
      ...(body === 'messages' ? [{ name: 'Idempotency-Key', in: 'header', schema: { type: 'string' } }] : []),
    ],
    requestBody:
      body === 'messages'
        ? MESSAGES
        : body && { required: !body.safeParse({}).success, content: asJson(inputOf(body)) },
    responses: {
      [status]: {
        description: SUCCESS[event ? 'text/event-stream' : answers] ?? 'Success',
        content: { [answers]: { schema }, ...(event && { 'text/event-stream': { schema: event } }) },
      },
      default: { $ref: '#/components/responses/Failure' },
    },
  };
}

function queryParameters(query: z.ZodType): object[] {
  const { properties = {}, required = [] } = inputOf(query) as { properties?: object; required?: string[] };
  return Object.entries(properties).map(([name, schema]) => ({
    name,
    in: 'query',
    required: required.includes(name),
    schema,
  }));
}

const asJson = (schema: JsonSchema): object => ({ 'application/json': { schema } });

function inputOf(schema: z.ZodType): JsonSchema {
  const { $schema: _, ...json } = z.toJSONSchema(schema, {
    io: 'input',
    // To zod, the parts that come from workflow files are opaque transforms.
    unrepresentable: 'any',
    override: ({ zodSchema, jsonSchema }) => {
      if (formOf(zodSchema)) Object.assign(jsonSchema, jsonSchemaOf(zodSchema));
      if (zodSchema instanceof z.ZodObject) jsonSchema.required = requiredKeys(zodSchema.shape);
    },
  });
  return json;
}
