/** The suite that every source passes. It drives the source as the runtime does, with a journal in memory. */
import assert from 'node:assert/strict';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { MAX_PAYLOAD_BYTES, SAMPLE_BYTES } from '../base/limits.js';
import { Condition } from '../base/waiting.js';
import { connectSource, type FiniteSource, type LiveSource } from '../connector/connect.js';
import type { Inlet, SenderLink, SourceConnector } from '../connector/define.js';
import type { SettingsSchema } from '../connector/settings.js';
import type { RawMessage } from '../storage/entries.js';
import {
  type Case as CaseOf,
  canonicalJson,
  eventually,
  type Fixture,
  type Harness,
  inTime,
  lacks,
  type SuiteCase,
  suiteOf,
} from './connector-suite.js';

export interface SourceHarness extends Harness {
  /**
   * Gives the peer these JSON texts, in order, without waiting for the source to take them. A finite source is read
   * afterwards, and any other has started before.
   */
  send(payloads: string[]): unknown;
  /** The source passes bytes on unparsed, so it is also sent broken JSON and messages at the size limit. */
  anyBytes?: boolean;
  /** For a source that acknowledges: how many messages the sender has had an answer for, or its position covers. */
  acknowledged?(storedPosition: string | undefined): number;
  /** Whether the source has dropped the sender's connection, or answered with an error. */
  refused?(): boolean;
}

type Case = CaseOf<SourceHarness>;

const ODD_PAYLOADS = ['{"__proto__":{"a":1}}', '{"broken":', '"ö😀\\u0000\u009b"', '1'];

const textOf = (bytes: number): string => `"${'x'.repeat(bytes - 2)}"`;

/**
 * Gives the cases that a source must pass. `setUp` is called for each, and makes a peer with no messages. A case that
 * needs something which the harness leaves out is skipped.
 *
 * @example
 * for (const { name, run } of sourceSuite(source, setUp)) test(name, run);
 */
export function sourceSuite<Schema extends SettingsSchema>(
  source: SourceConnector<Schema>,
  setUp: () => SourceHarness | Promise<SourceHarness>,
): SuiteCase[] {
  const connector = source as SourceConnector;
  return suiteOf(connector, setUp, connector.traits.finite ? finiteCases(connector) : liveCases(connector));
}

function liveCases(connector: SourceConnector): Record<string, Case> {
  const start = async (fixture: Fixture<SourceHarness>, position?: string): Promise<[MemoryInlet, LiveSource]> => {
    const source = connectSource(connector, fixture.settings, fixture.context) as LiveSource;
    const inlet = new MemoryInlet();
    fixture.defer(() => {
      inlet.release();
      return inTime(source.stop(), 'close() to resolve');
    });
    await inTime(source.start(inlet, position), 'start() to resolve');
    await eventually(() => inlet.up || inlet.problems.length > 0, 'the source to call inlet.connected(true)');
    await eventually(() => inlet.up, `the source to connect (${inlet.problems[0]})`);
    return [inlet, source];
  };
  const allTaken = async ({ acknowledged }: SourceHarness, inlet: MemoryInlet, count: number): Promise<void> => {
    await inlet.received(count);
    if (acknowledged) await eventually(() => acknowledged(inlet.storedPosition) === count, `${count} acknowledgements`);
  };
  const keepsSample =
    (excess: number): Case =>
    async (fixture) => {
      if (!fixture.harness.anyBytes) return lacks('anyBytes');
      const [inlet] = await start(fixture);
      await fixture.harness.send(['1', textOf(MAX_PAYLOAD_BYTES + excess), '2']);
      await allTaken(fixture.harness, inlet, 3);
      assertSampleBetween(inlet.messages);
    };

  return {
    async 'appends every message once, in order and unchanged, and acknowledges it'(fixture) {
      const { harness, payloads } = fixture;
      const [inlet] = await start(fixture);
      const sent = [...payloads(1500), ...(harness.anyBytes ? ODD_PAYLOADS : [])];
      await harness.send(sent);
      await allTaken(harness, inlet, sent.length);
      assert.deepEqual(payloadsOf(harness, inlet.messages), sent);
    },

    async 'goes on from its stored position, if it has one, with no gap and no repeat'(fixture) {
      const { harness, payloads } = fixture;
      const [before, first] = await start(fixture);
      await harness.send(payloads(10));
      await allTaken(harness, before, 10);
      await first.stop();
      if (before.position === undefined) return 'the source keeps no position';
      await harness.send(payloads(10, 10));
      const [after] = await start(fixture, before.position);
      await after.received(10);
      assert.deepEqual(payloadsOf(harness, [...before.messages, ...after.messages]), payloads(20));
    },

    async 'acknowledges nothing until it is stored'(fixture) {
      const { harness, payloads } = fixture;
      if (!harness.acknowledged) return lacks('acknowledged');
      const [inlet] = await start(fixture);
      inlet.hold();
      await harness.send(payloads(20));
      await inlet.received(harness.anyBytes ? 20 : 1);
      // An early acknowledgement would cross the loopback in far fewer turns.
      for (let turns = 0; turns < 200; turns++) await nextTurn();
      assert.equal(
        harness.acknowledged(inlet.storedPosition),
        0,
        'Acknowledge only after inlet.stored() has resolved.',
      );
      inlet.release();
      await allTaken(harness, inlet, 20);
    },

    async 'acknowledges nothing if storing fails'(fixture) {
      const { harness, payloads } = fixture;
      if (!harness.acknowledged) return lacks('acknowledged');
      const [inlet] = await start(fixture);
      inlet.failure = new Error('disk full');
      await harness.send(payloads(1));
      await eventually(() => harness.refused?.() ?? inlet.problems.length > 0, 'a refusal, or inlet.connected(false)');
      assert.equal(harness.acknowledged(inlet.storedPosition), 0);
    },

    async 'acknowledges what it took before it closes'(fixture) {
      const { harness, payloads } = fixture;
      if (!harness.acknowledged) return lacks('acknowledged');
      const [inlet, source] = await start(fixture);
      inlet.hold();
      await harness.send(payloads(20));
      await inlet.received(harness.anyBytes ? 20 : 1);
      const stopped = source.stop();
      inlet.release();
      await inTime(stopped, 'close() to resolve');
      await allTaken(harness, inlet, inlet.messages.length);
      assert.deepEqual(payloadsOf(harness, inlet.messages), payloads(inlet.messages.length));
    },

    async 'takes a message of the largest size'(fixture) {
      if (!fixture.harness.anyBytes) return lacks('anyBytes');
      const [inlet] = await start(fixture);
      await fixture.harness.send([textOf(MAX_PAYLOAD_BYTES)]);
      await inlet.received(1);
      const sizes = inlet.messages.map(({ payload, fault }) => [payload.length, fault]);
      assert.deepEqual(sizes, [[MAX_PAYLOAD_BYTES, undefined]]);
    },

    'keeps a sample of a message that is a little too large, acknowledges it and goes on': keepsSample(10),
    'keeps a sample of a message that is far too large, acknowledges it and goes on': keepsSample(2 ** 20),
  };
}

function finiteCases(connector: SourceConnector): Record<string, Case> {
  const read = async ({ settings, context }: Fixture<SourceHarness>, from?: string): Promise<TextBlock[]> => {
    const blocks: TextBlock[] = [];
    const source = connectSource(connector, settings, context) as FiniteSource;
    for await (const { messages, position } of source.read(from))
      blocks.push({ position, messages: messages.map(asText) });
    return blocks;
  };
  const messagesOf = async (fixture: Fixture<SourceHarness>, payloads: string[]): Promise<TextMessage[]> => {
    await fixture.harness.send(payloads);
    return (await read(fixture)).flatMap(({ messages }) => messages);
  };

  return {
    async 'gives every message once, in order and unchanged, and ends'(fixture) {
      const sent = [...fixture.payloads(2500), ...(fixture.harness.anyBytes ? ODD_PAYLOADS : [])];
      assert.deepEqual(payloadsOf(fixture.harness, await messagesOf(fixture, sent)), sent);
    },

    async 'ends at once if there is nothing to read'(fixture) {
      assert.deepEqual(await messagesOf(fixture, []), []);
    },

    async 'gives the same later blocks from every position'(fixture) {
      await fixture.harness.send(fixture.payloads(2500));
      const blocks = await read(fixture);
      assert.ok(blocks.length > 1, 'Give 2,500 messages in several blocks.');
      for (const [at, { position }] of blocks.entries())
        assert.deepEqual(await read(fixture, position), blocks.slice(at + 1));
    },

    async 'takes a message of the largest size'(fixture) {
      if (!fixture.harness.anyBytes) return lacks('anyBytes');
      const sizes = (await messagesOf(fixture, [textOf(MAX_PAYLOAD_BYTES), '1'])).map(({ payload }) => payload.length);
      assert.deepEqual(sizes, [MAX_PAYLOAD_BYTES, 1]);
    },

    async 'keeps a sample of a larger one, and goes on'(fixture) {
      if (!fixture.harness.anyBytes) return lacks('anyBytes');
      assertSampleBetween(await messagesOf(fixture, ['1', textOf(MAX_PAYLOAD_BYTES + 1), '2']));
    },
  };
}

interface TextMessage {
  payload: string;
  fault: string | undefined;
}

interface TextBlock {
  position: string;
  messages: TextMessage[];
}

/** It copies the payload, which may be a view that is valid only during the call. */
function asText({ payload, fault }: RawMessage): TextMessage {
  return { payload: typeof payload === 'string' ? payload : Buffer.from(payload).toString(), fault };
}

function payloadsOf({ anyBytes }: SourceHarness, messages: TextMessage[]): string[] {
  return messages.map(({ payload }) => (anyBytes ? payload : canonicalJson(JSON.parse(payload))));
}

function assertSampleBetween(messages: TextMessage[]): void {
  const [faults, payloads] = [messages.map(({ fault }) => fault), messages.map(({ payload }) => payload)];
  assert.deepEqual([faults[0], faults[2]], [undefined, undefined]);
  assert.match(faults[1] ?? '', /limit of 16 MiB/);
  assert.deepEqual(payloads, ['1', `"${'x'.repeat(SAMPLE_BYTES - 1)}`, '2']);
}

/** A journal in memory, whose syncs a case can hold up or fail. */
class MemoryInlet implements Inlet {
  readonly messages: TextMessage[] = [];
  readonly problems: string[] = [];
  readonly latency = 8;
  up = false;
  note: string | undefined;
  position: string | undefined;
  storedPosition: string | undefined;
  failure: Error | undefined;
  private held = false;
  private readonly changed = new Condition();

  append(message: RawMessage): void {
    this.messages.push(asText(message));
  }

  appendOnce(_id: string, message: RawMessage): void {
    this.append(message);
  }

  sender(): SenderLink {
    return { receive: (_packet, message) => message && this.append(message), confirm: () => {}, close: () => {} };
  }

  reached(position: string): void {
    this.position = position;
  }

  async stored(): Promise<void> {
    const { position } = this;
    await this.changed.until(() => !this.held);
    if (this.failure) throw this.failure;
    this.storedPosition = position;
  }

  connected(up: boolean, problem?: string): void {
    this.up = up;
    if (!up) this.problems.push(problem ?? 'it gave no reason');
  }

  hold(): void {
    this.held = true;
  }

  release(): void {
    this.held = false;
    this.changed.notify();
  }

  received(count: number): Promise<void> {
    return eventually(() => this.messages.length >= count, `${count} messages`);
  }
}
