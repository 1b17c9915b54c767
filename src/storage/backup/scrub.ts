import { redactEntry } from '../../base/redaction.js';
import { openPlan, type PlanWithFile, sealPlan } from '../../workflow/sealed-plan.js';
import { decodeDocument, encodeDocument } from '../documents.js';
import type { Keyring } from '../keyring.js';
import type { Part } from './archive.js';

export const PLAN_PART = /^plans\/\d+\.json$/;
const HISTORY_PART = 'plans/history.json';

type History = Parameters<typeof redactEntry>[0][];

/** Plans of format 1 hold secrets in the clear. They come before the history, and show what to hide there. */
export async function* scrubbed(parts: AsyncIterable<Part> | Part[], keys: Keyring): AsyncIterable<Part> {
  for await (const part of parts) {
    if (PLAN_PART.test(part.name))
      yield edited<PlanWithFile>(part, (stored) => sealPlan(openPlan(stored, keys.open), keys.first));
    else if (part.name === HISTORY_PART) yield edited<History>(part, (entries) => entries.map(redactEntry));
    else yield part;
  }
}

export function edited<T>({ name, content }: Part, edit: (document: T) => T): Part {
  const envelope = decodeDocument<T>(name, content);
  return { name, content: encodeDocument(envelope.name, edit(envelope.document)) };
}
