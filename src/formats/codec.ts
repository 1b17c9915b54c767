/** What the runtime knows of formats: a decoder turns a message into records, and an encoder a record into bytes. */

import { messageOf } from '../base/errors.js';
import { MAX_RECORDS_PER_REQUEST } from '../base/limits.js';
import type { ServiceDefinition } from '../operators/service.js';
import type { JournalledMessage } from '../storage/entries.js';
import type { SinkSpec, SourceSpec } from '../workflow/spec.js';

export interface DecodeOutput {
  /** `time` is the event time in epoch milliseconds. */
  record(value: unknown, time: number): void;
  /** The message is sound but holds no record, such as a door event. */
  skip(reason: string): void;
  /** Tells the user once. Of warnings with the same `subject`, one stands for all. */
  warn?(message: string, subject?: string): void;
}

/** The items of an array, or the entities of a feed. */
export interface MessageParts {
  noun: string;
  count: number;
  /** A payload of the same form that holds only these parts. */
  payload(indexes: number[]): Buffer;
}

/** A pure function of the message. After a throw each of its parts is decoded alone, or else it is a dead letter. */
export interface Decoder {
  /** If it `narrows`, a message's only record may lack the fields that are not `wanted`, but for its time and vehicle. */
  (message: JournalledMessage, output: DecodeOutput, wanted?: ReadonlySet<string>): void;
  narrows?: boolean;
  /** Undefined unless the message has two parts or more. */
  split?(message: JournalledMessage): MessageParts | undefined;
  /** For one that maps fields: what it has learnt of them, if it has had a record since the last call. */
  census?(): FieldCensus | undefined;
}

/** Pure functions of the record. A throw makes the record a dead letter. */
export interface Encoder {
  /** Where it goes within the sink, such as a topic; empty if the sink has one place. `time` is its event time. */
  route(value: unknown, time: number): string;
  payload(value: unknown): string | Uint8Array;
}

/** Used on worker threads. */
export interface Codecs {
  decoder(spec: SourceSpec): Decoder;
  /** For a source with `assemble`: the keyed step that makes whole records of the decoder's parts, and drops repeats. */
  assembler(spec: SourceSpec): ServiceDefinition;
  encoder(spec: SinkSpec): Encoder;
}

export interface UnseenField {
  /** The name or path that was looked for. */
  path: string;
  message: string;
  /** The message names a field that was probably meant. */
  suggests: boolean;
}

/** Which of a source's mapped fields no record has had. Unlike a finding, this is taken back once one has. */
export interface FieldCensus {
  /** How many were looked at. */
  records: number;
  unseen: UnseenField[];
  /** Of the source's settings. The main thread sets it. */
  revision?: number;
}

/** Workers and runs each see some of the records, so a field is unseen only if none of them has seen it. */
export function joinCensus(earlier: FieldCensus | undefined, later: FieldCensus): FieldCensus {
  if (!earlier || earlier.revision !== later.revision) return later;
  const unseen = later.unseen.flatMap((field) => {
    const known = earlier.unseen.find(({ path }) => path === field.path);
    if (!known) return [];
    // The first words stay unless better ones come, so that the log has them once.
    return field.suggests && !known.suggests ? field : known;
  });
  return { ...later, records: earlier.records + later.records, unseen };
}

/** Undefined for too few pieces to be worth splitting, or too many. */
export function partsOf<Piece>(
  noun: string,
  pieces: Piece[],
  join: (chosen: Piece[]) => Buffer,
): MessageParts | undefined {
  if (pieces.length < 2 || pieces.length > MAX_RECORDS_PER_REQUEST) return undefined;
  return { noun, count: pieces.length, payload: (indexes) => join(indexes.map((index) => pieces[index])) };
}

/** A payload holds more values, or nests deeper, than the limits allow. */
export class PastLimit extends Error {}

/** Why a parser of a binary format refused the bytes. */
export function binaryFault(bytes: Buffer, error: unknown): string {
  return bytes[0] === 0x7b ? 'it looks like JSON, so check the source\'s "format"' : messageOf(error);
}
