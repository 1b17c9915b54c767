/** What src/connector/connector.ts asks of every sink. */
import { expect, it, onTestFinished, vi } from 'vitest';
import { numbers, records } from '../mqtt/support.js';
import { until } from '../support/scratch.js';
import type { SinkHarness } from './sink-harnesses.js';

const newReceipt = () => ({ reject: vi.fn(), waiting: vi.fn(), settled: vi.fn(async () => {}) });
const withIds = (payloads: string[]) => records(payloads).map((record, index) => ({ ...record, id: `${index}` }));

export function sinkSuite(setUp: () => Promise<SinkHarness>) {
  async function started() {
    const harness = await setUp();
    const create = () => {
      const sink = harness.create();
      onTestFinished(() => sink.close());
      return sink;
    };
    return { ...harness, create };
  }

  it('has delivered every record, in order and unchanged, when a write resolves', async () => {
    const { create, received } = await started();
    const sink = create();
    await sink.open(undefined);
    const odd = ['{"__proto__":"ö😀\u2028\\n"}', JSON.stringify('x'.repeat(2 ** 20))];
    const sent = [];
    for (const batch of [numbers(1500), odd, ['1']]) {
      const receipt = newReceipt();
      await sink.write(withIds(batch), receipt);
      sent.push(...batch);
      expect(await received()).toEqual(sent);
      expect(receipt.reject).not.toHaveBeenCalled();
      const counts = receipt.settled.mock.calls.flat();
      expect(counts).toEqual(counts.filter((count) => count <= batch.length).toSorted((a, b) => a - b));
    }
  });

  it('goes on from its mark as a new sink', async () => {
    const { create, received } = await started();
    let mark: string | undefined;
    for (const batch of [numbers(10), numbers(10, 10)]) {
      const sink = create();
      await sink.open(mark);
      mark = await sink.write(withIds(batch), newReceipt());
      await sink.close();
    }
    expect(await received()).toEqual(numbers(20));
  });

  it('loses nothing when a crash makes it repeat a write', async () => {
    const { create, received } = await started();
    const [first, second] = [create(), create()];
    const mark = await first.open(undefined);
    await first.write(withIds(numbers(10)), newReceipt());
    await first.close();
    await second.open(mark);
    await second.write(withIds(numbers(15)), newReceipt());
    expect([...new Set(await received())]).toEqual(numbers(15));
  });

  it('fails, or says why it waits, when the destination fails, and settles nothing', async () => {
    const { create, spoil } = await started();
    await spoil();
    const sink = create();
    const receipt = newReceipt();
    let failure: unknown;
    const writing = sink.open(undefined).then(() => sink.write(withIds(['1']), receipt));
    writing.catch((error) => {
      failure = error;
    });
    await until(() => failure ?? receipt.waiting.mock.calls.length > 0);
    await sink.close();
    await expect(writing).rejects.toMatchObject({ code: 'SINK_FAILED' });
    expect([receipt.settled.mock.calls, receipt.reject.mock.calls]).toEqual([[], []]);
  });

  it('settles an open write when it is closed, and succeeds only if it delivered', async () => {
    const { create, hang, received } = await started();
    const sink = create();
    await sink.open(undefined);
    const reached = await hang?.();
    const outcome = sink.write(withIds(['1']), newReceipt()).then(received, (error) => error.code);
    if (reached) await until(reached);
    await sink.close();
    expect(await outcome).toEqual(hang ? 'SINK_FAILED' : ['1']);
  });

  it('settles an open() during which it is closed', async () => {
    const { create, received } = await started();
    const sink = create();
    const [, closed] = await Promise.allSettled([sink.open(undefined), sink.close()]);
    expect([closed.status, await received()]).toEqual(['fulfilled', []]);
  });
}
