/** The suite that every sink passes. It drives the sink as the runtime does. */
import assert from 'node:assert/strict';
import type { ContraflowError } from '../base/errors.js';
import { connectSink, type Sink } from '../connector/connect.js';
import type { Receipt, SinkConnector } from '../connector/define.js';
import type { SettingsSchema } from '../connector/settings.js';
import type { OutputRecord } from '../storage/output-records.js';
import {
  canonicalJson,
  eventually,
  type Fixture,
  type Harness,
  inTime,
  lacks,
  type SuiteCase,
  suiteOf,
} from './connector-suite.js';

export interface SinkHarness extends Harness {
  /** All that the destination has, in order of arrival: each record's value, or its payload as bytes. */
  received(): unknown[] | Promise<unknown[]>;
  /** Makes the destination fail from now on. Left out: that case is skipped. */
  spoil?(): unknown;
  /** Makes the destination stop answering, and gives a function that tells whether a write has reached it since. */
  hang?(): (() => boolean) | Promise<() => boolean>;
}

const ODD_PAYLOADS = ['{"__proto__":"ö😀\u2028\\n"}', JSON.stringify('x'.repeat(2 ** 20))];

/**
 * Gives the cases that a sink must pass. `setUp` is called for each, and makes an empty destination.
 *
 * @example
 * for (const { name, run } of sinkSuite(sink, setUp)) test(name, run);
 */
export function sinkSuite<Schema extends SettingsSchema>(
  sink: SinkConnector<Schema>,
  setUp: () => SinkHarness | Promise<SinkHarness>,
): SuiteCase[] {
  const connector = sink as SinkConnector;
  const create = ({ settings, context, defer }: Fixture<SinkHarness>): Sink => {
    const made = connectSink(connector, settings, context);
    defer(() => inTime(made.close(), 'close() to resolve'));
    return made;
  };

  return suiteOf(connector, setUp, {
    async 'has delivered every record, in order and unchanged, when a write resolves'(fixture) {
      const { harness, payloads } = fixture;
      const opened = create(fixture);
      await opened.open(undefined);
      const sent: string[] = [];
      for (const batch of [payloads(1500), harness.record ? payloads(2, 1500) : ODD_PAYLOADS, payloads(1, 1502)]) {
        const receipt = new RecordingReceipt(sent.length);
        await opened.write(recordsOf(batch, sent.length), receipt);
        sent.push(...batch);
        assert.deepEqual(await receivedBy(harness), sent);
        assert.deepEqual(receipt.rejections, []);
        const inOrder = receipt.counts.filter((count) => count <= batch.length).sort((a, b) => a - b);
        assert.deepEqual(receipt.counts, inOrder, 'The counts given to receipt.settled() must rise, within the batch.');
      }
    },

    async 'goes on from its mark when it is opened again'(fixture) {
      const { harness, payloads } = fixture;
      let mark: string | undefined;
      for (const from of [0, 10]) {
        const opened = create(fixture);
        await opened.open(mark);
        mark = await opened.write(recordsOf(payloads(10, from), from), new RecordingReceipt(from));
        await opened.close();
      }
      assert.deepEqual(await receivedBy(harness), payloads(20));
    },

    async 'loses nothing when a crash makes it repeat a write'(fixture) {
      const { harness, payloads } = fixture;
      const [first, second] = [create(fixture), create(fixture)];
      const mark = await first.open(undefined);
      await first.write(recordsOf(payloads(10)), new RecordingReceipt());
      await first.close();
      await second.open(mark);
      await second.write(recordsOf(payloads(15)), new RecordingReceipt());
      assert.deepEqual([...new Set(await receivedBy(harness))], payloads(15));
    },

    async 'fails, or says why it waits, when the destination fails, and settles nothing'(fixture) {
      const { harness, payloads } = fixture;
      if (!harness.spoil) return lacks('spoil');
      await harness.spoil();
      const opened = create(fixture);
      const receipt = new RecordingReceipt();
      let outcome: string | undefined;
      const writing = outcomeOf(opened.open(undefined).then(() => opened.write(recordsOf(payloads(1)), receipt)));
      void writing.then((ended) => (outcome = ended));
      await eventually(
        () => outcome ?? receipt.problems.length > 0,
        'the write to throw, or to call receipt.waiting()',
      );
      await inTime(opened.close(), 'close() to resolve');
      assert.equal(
        await inTime(writing, 'the write to end'),
        'SINK_FAILED',
        'A write that did not deliver must throw.',
      );
      assert.deepEqual([receipt.counts, receipt.rejections], [[], []]);
    },

    async 'ends a write when it is closed, and succeeds only if it delivered'(fixture) {
      const { harness, payloads } = fixture;
      const opened = create(fixture);
      await opened.open(undefined);
      const reached = await harness.hang?.();
      const writing = outcomeOf(opened.write(recordsOf(payloads(1)), new RecordingReceipt()));
      if (reached) await eventually(reached, 'the write to reach the destination');
      await inTime(opened.close(), 'close() to resolve');
      const outcome = await inTime(writing, 'the write to end after close(); does it use context.signal?');
      if (reached || outcome !== 'written') assert.equal(outcome, 'SINK_FAILED');
      else assert.deepEqual(await receivedBy(harness), payloads(1));
    },

    async 'can be closed while it opens'(fixture) {
      const opened = create(fixture);
      const [, closed] = await inTime(
        Promise.allSettled([opened.open(undefined), opened.close()]),
        'both calls to end',
      );
      assert.deepEqual([closed.status, await receivedBy(fixture.harness)], ['fulfilled', []]);
    },
  });
}

class RecordingReceipt implements Receipt {
  readonly halted = false;
  readonly counts: number[] = [];
  readonly rejections: string[] = [];
  readonly problems: string[] = [];

  constructor(readonly position = 0) {}

  reject(_record: OutputRecord, cause: string): void {
    this.rejections.push(cause);
  }

  rejectForGood(record: OutputRecord, cause: string): void {
    this.reject(record, cause);
  }

  async settled(count: number): Promise<void> {
    this.counts.push(count);
  }

  waiting(problem: string): void {
    this.problems.push(problem);
  }

  warn(): void {}
}

/** `from` is the place of the first in the outbox, which decides its id. */
function recordsOf(payloads: string[], from = 0): OutputRecord[] {
  return payloads.map((payload, at) => ({ id: `${from + at}`, route: 'suite/1', payload: Buffer.from(payload) }));
}

async function receivedBy(harness: SinkHarness): Promise<string[]> {
  const items = await harness.received();
  return items.map((item) => (item instanceof Uint8Array ? Buffer.from(item).toString() : canonicalJson(item)));
}

function outcomeOf(write: Promise<unknown>): Promise<string> {
  return write.then(
    () => 'written',
    (error: ContraflowError) => error.code,
  );
}
