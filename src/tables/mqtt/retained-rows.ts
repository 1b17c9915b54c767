/** Makes rows of retained messages. */

import { legibleText } from '../../base/encoding.js';
import { messageOf } from '../../base/errors.js';
import type { HeldRows, TableContent } from '../../connector/define.js';
import { jsonLimitProblem, parseExactJson } from '../../formats/json.js';
import type { Logger } from '../../telemetry/logger.js';
import { isRecord } from '../../workflow/field-reader.js';
import { type TopicFields, topicMatcher } from '../../workflow/topics.js';

const MOST_WARNINGS = 20;

export class RetainedRows {
  private readonly byTopic = new Map<string, [key: string, row: unknown]>();
  private readonly fieldsOf: (topic: string) => TopicFields | undefined;
  private readonly warned = new Set<string>();
  private isHeard = false;
  private isChanged = true;

  constructor(
    pattern: string,
    private readonly log: Logger,
  ) {
    this.fieldsOf = topicMatcher([pattern]);
  }

  /** An empty payload deletes the row. One that cannot be read leaves it as it is. */
  set(topic: string, payload: Buffer): void {
    const fields = this.fieldsOf(topic);
    if (!fields) return;
    try {
      const key = Object.values(fields).join('/') || topic;
      if (payload.length === 0) this.byTopic.delete(topic);
      else this.byTopic.set(topic, [key, rowOf(payload, fields)]);
      this.isHeard = this.isChanged = true;
    } catch (error) {
      this.passOver(topic, messageOf(error));
    }
  }

  passOver(topic: string, problem: string): void {
    if (this.warned.has(topic) || this.warned.size >= MOST_WARNINGS) return;
    this.warned.add(topic);
    this.log.warn({ topic, problem }, 'The table passes over a message');
  }

  /** A broker that has nothing for a table with rows has more likely lost its store than been told to delete them all. */
  seemsLost(held: HeldRows): boolean {
    return !this.isHeard && held.size > 0;
  }

  /** Gives nothing if no message has come since the last call. */
  take(): TableContent | undefined {
    if (!this.isChanged) return undefined;
    this.isChanged = false;
    return new Map(this.byTopic.values());
  }
}

/** As in a source's records, a payload that is no map is the field `value`. */
function rowOf(payload: Buffer, fields: TopicFields): unknown {
  const text = legibleText(payload).trim();
  const problem = jsonLimitProblem(text);
  if (problem) throw new Error(problem);
  try {
    const value = parseExactJson(text);
    return isRecord(value) ? { ...value, ...fields } : { ...fields, value };
  } catch {
    if (/^[{[]/.test(text)) throw new Error('it is not valid JSON');
    return { ...fields, value: text };
  }
}
