/** What the OwnTracks apps need of an HTTP endpoint, beyond what any sender does. */
import type { FastifyRequest } from 'fastify';
import { splitIngestBody } from '../sources/http.js';
import type { RawMessage } from '../storage/entries.js';
import type { HttpSourceSpec } from '../workflow/spec.js';
import { toTopicLevel } from '../workflow/topics.js';

/** The apps read the answer as a list of messages for the phone. */
export const OWNTRACKS_ANSWER = '[]';

export function splitOwnTracksPost(
  body: Buffer,
  spec: HttpSourceSpec,
  { headers, query }: FastifyRequest,
): RawMessage[] {
  // An app posts nothing when a friend is deleted. After a refusal it would repeat that, and send no more positions.
  if (body.length === 0) return [];
  const messages = splitIngestBody(body, spec, headers['content-type']);
  const { u, d } = query as Record<string, unknown>;
  const [user, device] = [headers['x-limit-u'] ?? u, headers['x-limit-d'] ?? d];
  if (typeof user !== 'string' || typeof device !== 'string') return messages;
  // Not every version of the apps puts its topic in the payload.
  const topic = `owntracks/${toTopicLevel(user)}/${toTopicLevel(device)}`;
  return messages.map((message) => (/"topic"\s*:/.test(message.payload.toString()) ? message : { ...message, topic }));
}
