/** What all routes share: how one describes itself for OpenAPI, checks a request, and writes its answer. */

import type { ServerResponse } from 'node:http';
import { inspect, promisify } from 'node:util';
import { gunzip } from 'node:zlib';
import type { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify';
import * as z from 'zod';
import { decodeText } from '../base/encoding.js';
import { ContraflowError, type ErrorCode, messageOf, type Problem } from '../base/errors.js';
import { inMib, MAX_BODY_BYTES } from '../base/limits.js';
import { redact, redactInJson } from '../base/redaction.js';
import type { Runtime, WorkflowHandle } from '../runtime/public/handles.js';
import { hintOf } from '../workflow/schema/values.js';

export interface ApiContext {
  /** Throws UNAVAILABLE while the runtime is still starting. */
  runtime(): Runtime;
}

export interface ErrorBody {
  error: { code: ErrorCode; message: string; problems: Problem[] };
}

/** A group of routes. Each needs the full token unless auth.ts opens it to another. */
export type Routes = (app: FastifyInstance, context: ApiContext) => void;

/** What the OpenAPI document says of a route. The type of its answer is a line in answers.ts. */
export interface About {
  summary: string;
  /** Left out: `?workflow=` under /api/v1, and nothing elsewhere. Null: nothing. */
  query?: z.ZodType | null;
  /** `messages` are in the format of the source that they are sent to. */
  body?: z.ZodType | 'messages';
  /** The content type of the answer. Left out: JSON. */
  answers?: string;
  /** Left out: 200. */
  status?: number;
}

declare module 'fastify' {
  interface FastifyContextConfig {
    about?: About;
  }
}

/** A route's options: `app.get(path, about('Lists things', { query }), handler)`. */
export function about(summary: string, details?: Omit<About, 'summary'>): { config: { about: About } } {
  return { config: { about: { summary, ...details } } };
}

/** Bodies arrive as bytes whatever their content type, so that a plain `curl -d` works on every route. */
export async function bodyBytes(request: FastifyRequest): Promise<Buffer> {
  const body = (request.body as Buffer | undefined) ?? Buffer.alloc(0);
  const encoding = request.headers['content-encoding']?.toLowerCase() ?? 'identity';
  if (!['identity', 'gzip', 'x-gzip'].includes(encoding)) {
    throw new ContraflowError('BAD_REQUEST', `Content-Encoding "${encoding}" is not supported; use gzip or none`);
  }
  const looksGzipped = body[0] === 0x1f && body[1] === 0x8b && body[2] === 0x08;
  if (encoding === 'identity' && !looksGzipped) return body;
  try {
    return await promisify(gunzip)(body, { maxOutputLength: MAX_BODY_BYTES });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ERR_BUFFER_TOO_LARGE') {
      throw new ContraflowError('BAD_REQUEST', `The body is not valid gzip: ${messageOf(error)}`);
    }
    throw new ContraflowError('TOO_LARGE', `The body unpacks to more than the limit of ${inMib(MAX_BODY_BYTES)}`);
  }
}

/** No body counts as `{}`. */
export async function jsonBody<T>(request: FastifyRequest, schema: z.ZodType<T>): Promise<T> {
  const text = decodeText(await bodyBytes(request));
  let value: unknown;
  try {
    value = text === '' ? {} : JSON.parse(text);
  } catch (error) {
    throw new ContraflowError('BAD_REQUEST', `The body is not JSON: ${messageOf(error)}`);
  }
  return validated('body', value, schema);
}

export const workflowQuery = z.object({
  workflow: z.string().optional().describe('Its name, if several workflows run'),
});

/** A request, with its query and its body checked. */
type Checked<Query, Body> = { params: Record<string, string>; query: Query; body: Body; reply: FastifyReply };

type AddRoute = <Query, Body>(
  method: 'GET' | 'POST',
  path: string,
  about: About & { query?: z.ZodType<Query>; body?: z.ZodType<Body> },
  answer: (workflow: WorkflowHandle, request: Checked<Query, Body>) => unknown,
) => void;

/** Adds routes under /api/v1 that act on the workflow that `?workflow=` names, or on the only one. */
export function workflowRoutes(app: FastifyInstance, context: ApiContext): AddRoute {
  return (method, path, about, answer) => {
    const handler = async (request: FastifyRequest, reply: FastifyReply): Promise<unknown> => {
      const body = about.body && (await jsonBody(request, about.body));
      const query = about.query && queryOf(request, about.query);
      const workflow = context.runtime().workflow(workflowName(request));
      return answer(workflow, { params: request.params, query, body, reply } as Parameters<typeof answer>[1]);
    };
    app.route({ method, url: `/api/v1/${path}`, config: { about }, handler });
  };
}

export function workflowName(request: FastifyRequest): string | undefined {
  return queryOf(request, workflowQuery).workflow;
}

export function queryOf<T>(request: FastifyRequest, schema: z.ZodType<T>): T {
  return validated('query', request.query, schema);
}

function validated<T>(part: string, value: unknown, schema: z.ZodType<T>): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const problems = result.error.issues.map((issue) => ({
    message: `${[part, ...issue.path].join('.')}: ${issue.message}`,
    hint: hintOf(issue),
  }));
  throw new ContraflowError('BAD_REQUEST', problems);
}

const KEEP_ALIVE_MS = 15_000;

/** Gives the way to begin an answer of lines that has no end. `stop` is called once its client or the API has gone. */
export function lineStreams(
  app: FastifyInstance,
  type = 'application/x-ndjson',
): (reply: FastifyReply, stop: () => void) => void {
  const open = new Set<ServerResponse>();
  app.addHook('preClose', async () => {
    for (const response of open) {
      response.end();
      // What its client has not taken would hold up the stop.
      if (response.writableLength > 0) response.destroy();
    }
  });
  return (reply, stop) => {
    const { raw: response, request } = reply.hijack();
    if (request.socket.destroyed) return stop();
    open.add(response);
    response.on('close', () => {
      open.delete(response);
      stop();
    });
    // A client that vanishes while there is nothing to send would otherwise never be missed.
    request.socket.setKeepAlive(true, KEEP_ALIVE_MS);
    response.writeHead(200, {
      'content-type': type,
      'cache-control': 'no-store',
      connection: 'close',
    });
    response.flushHeaders();
  };
}

/**
 * Every answer is written here, with secrets hidden. Records and state may hold what JSON would drop or refuse: maps,
 * sets, big integers, NaN, even a cycle.
 */
export function readableJson(value: unknown): string {
  const ancestors: { given: unknown; shown: unknown }[] = [];
  return JSON.stringify(value, function (this: unknown, key, given: unknown): unknown {
    const shown = redactInJson(key, showable(given));
    if (typeof shown !== 'object' || shown === null) return shown;
    while (ancestors.length > 0 && ancestors.at(-1)?.shown !== this) ancestors.pop();
    if (ancestors.some((ancestor) => ancestor.given === given)) return '[Circular]';
    ancestors.push({ given, shown });
    return shown;
  });
}

/** The same for JSON text, which is parsed only if it holds a secret, or an escape that could mask one. */
export function redactedJson(text: string): string {
  return text.includes('\\') || redact(text) !== text ? readableJson(JSON.parse(text)) : text;
}

function showable(value: unknown): unknown {
  if (typeof value === 'bigint' || (typeof value === 'number' && !Number.isFinite(value))) return String(value);
  if (value instanceof Map) {
    return Object.fromEntries([...value].map(([key, item]) => [typeof key === 'string' ? key : inspect(key), item]));
  }
  const isList = value instanceof Set || (ArrayBuffer.isView(value) && Symbol.iterator in value);
  return isList ? [...(value as Iterable<unknown>)] : value;
}
