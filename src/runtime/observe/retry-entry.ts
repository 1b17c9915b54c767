/** From a dead letter to the journal entry that tries it again. */
import { EntryKind, type RawMessage } from '../../storage/entries.js';
import type { Plan } from '../../workflow/plan.js';
import { revisionOf } from '../../workflow/source-revisions.js';
import type { SourceSpec } from '../../workflow/spec.js';
import { topicMatcher } from '../../workflow/topic-pattern.js';
import type { Topology, TopologyNode } from '../../workflow/topology.js';
import { type DeadLetter, jsonWithRecord, MADE_BY_SERVICE } from '../engine/dead-letter.js';
import { ENCODED_INPUT, type Retry, STAGED_INPUT, type StagedRecord } from '../engine/retry.js';

export interface RetryEntry {
  kind: typeof EntryKind.message | typeof EntryKind.retry;
  node: number;
  message: RawMessage;
}

/** Gives the entry, or why there can be none. */
export function retryEntryOf(letter: DeadLetter, plan: Plan, topology: Topology): RetryEntry | string {
  const { spec, ids } = plan;
  if (letter.reason === 'source-removed' && !Object.hasOwn(spec.sources, letter.node)) {
    return `its source was removed; add a source named "${letter.node}" first`;
  }
  const node = Object.hasOwn(ids, letter.node) ? topology.get(ids[letter.node]) : undefined;
  if (!node) return `"${letter.node}" is no longer in the workflow`;
  if (letter.noRetry) return letter.noRetry;
  if (letter.reason === 'untracked') return MADE_BY_SERVICE;

  const { message } = letter;
  if (message && node.kind === 'source') {
    if (!takesTopic(spec.sources[node.name], message.topic)) return `"${node.name}" does not read its topic`;
    const payload = Buffer.from(message.payload, message.encoding);
    // A capture has its own clock, which the present time would move far ahead.
    const arrival = spec.sources[node.name].type === 'file' ? letter.time : undefined;
    const raw = {
      topic: message.topic,
      payload,
      arrival,
      file: letter.place?.file,
      line: letter.place?.line,
      revision: revisionOf(plan, node.id),
    };
    return { kind: EntryKind.message, node: node.id, message: raw };
  }
  if (message && node.kind === 'sink') {
    const record = message.encoding === 'utf8' ? jsonObject(message.payload) : undefined;
    return record
      ? recordEntry(node, '', letter.time, record)
      : recordEntry(node, ENCODED_INPUT, letter.time, { message });
  }
  if (message) return `"${node.name}" is now a service, which takes no raw messages`;
  // The record that came by an input may itself be `undefined`.
  if (letter.record === undefined && letter.input === undefined) return 'it holds no record';
  if (node.kind === 'sink') return recordEntry(node, '', letter.time, letter.record);

  const target = node.kind === 'source' ? stepOf(letter, topology) : node;
  if (!target) return `"${node.name}" no longer has the step at which it failed`;
  if (letter.stage) {
    const { key = '', input = '', stage, record } = letter;
    return recordEntry(target, STAGED_INPUT, letter.time, { key, input, stage, record } satisfies StagedRecord);
  }
  // Under the name that it came by, even if that edge has gone: another input's name would misdescribe it.
  return recordEntry(target, letter.input ?? '', letter.time, letter.record);
}

/** A message on another topic would be skipped, and its letter gone. */
function takesTopic(source: SourceSpec, topic: string): boolean {
  const patterns = source.type === 'mqtt' || source.type === 'file' ? source.topic : undefined;
  return !patterns || topicMatcher(patterns)(topic) !== undefined;
}

function recordEntry({ id, name }: TopologyNode, input: string, time: number, record: unknown): RetryEntry {
  const retry: Retry = { node: name, input, time, record };
  return { kind: EntryKind.retry, node: id, message: { payload: jsonWithRecord(retry) } };
}

/** A source's steps share its name. The last hop of a letter's id tells them apart. */
function stepOf({ id, node }: DeadLetter, topology: Topology): TopologyNode | undefined {
  const step = topology.get(Number(/-(\d+)\.\d+$/.exec(id)?.[1]));
  return step?.name === node && step.kind !== 'source' ? step : undefined;
}

/** A refused message that still reads as a record is encoded anew, so that a corrected topic applies to it. */
function jsonObject(text: string): unknown {
  try {
    const value: unknown = JSON.parse(text);
    return typeof value === 'object' ? value : undefined;
  } catch {
    return undefined;
  }
}
