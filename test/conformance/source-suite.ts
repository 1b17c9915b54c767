/** What src/connector/connector.ts asks of every source. */
import { setImmediate as turn } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { FakeInlet, numbers } from '../mqtt/support.js';
import { until } from '../support/scratch.js';
import type { LiveHarness } from './source-harnesses.js';

const LIMIT = 16 * 2 ** 20;
const textOf = (bytes: number) => `"${'x'.repeat(bytes - 2)}"`;
const ODD = ['{"__proto__":{"a":1}}', '{"broken":', '"ö😀\\u0000\u009b"', '1'];

function expectSampleBetween(messages) {
  expect(messages.map(({ fault }) => fault)).toEqual([undefined, expect.stringMatching(/limit of 16 MiB/), undefined]);
  expect(messages.map(({ payload }) => String(payload))).toEqual(['1', `"${'x'.repeat(1023)}`, '2']);
}

export function liveSourceSuite(create: (inlet: FakeInlet) => Promise<LiveHarness>) {
  async function started() {
    const inlet = new FakeInlet();
    const harness = await create(inlet);
    await until(() => inlet.up);
    return { inlet, ...harness };
  }

  it('appends every message once, in order and unchanged, and acknowledges it', async () => {
    const { inlet, send, acknowledged } = await started();
    const payloads = [...numbers(1500), ...ODD];
    send(payloads);
    await until(() => acknowledged() === payloads.length);
    expect(inlet.payloads).toEqual(payloads);
  });

  it('acknowledges nothing until it is stored', async () => {
    const { inlet, send, acknowledged } = await started();
    const sync = inlet.block();
    send(numbers(20));
    await inlet.received(20);
    // An early acknowledgement would cross the loopback in far fewer turns.
    for (let turns = 0; turns < 200; turns++) await turn();
    expect(acknowledged()).toBe(0);
    sync();
    await until(() => acknowledged() === 20);
  });

  it('acknowledges nothing if storing fails', async () => {
    const { inlet, send, acknowledged, refused } = await started();
    inlet.failure = new Error('disk full');
    send(['1']);
    await until(refused);
    expect(acknowledged()).toBe(0);
  });

  it('acknowledges what it took before it stops', async () => {
    const { inlet, send, acknowledged, stop } = await started();
    const sync = inlet.block();
    send(numbers(20));
    await inlet.received(20);
    const stopped = stop();
    sync();
    await stopped;
    await until(() => acknowledged() === 20);
    expect(inlet.payloads).toEqual(numbers(20));
  });

  it('takes a message of the largest size', async () => {
    const { inlet, send } = await started();
    send([textOf(LIMIT)]);
    await inlet.received(1);
    expect(inlet.messages.map(({ payload, fault }) => [payload.length, fault])).toEqual([[LIMIT, undefined]]);
  });

  it.each([10, 2 ** 20])('keeps a sample of one that is %i bytes larger, acknowledges it and goes on', async (more) => {
    const { inlet, send, acknowledged } = await started();
    send(['1', textOf(LIMIT + more), '2']);
    await until(() => acknowledged() === 3);
    expectSampleBetween(inlet.messages);
  });
}

export function finiteSourceSuite(create) {
  async function read(source, position?: string) {
    const blocks = [];
    for await (const { messages, position: next } of source.read(position)) {
      blocks.push({ next, messages: messages.map(({ payload, fault }) => ({ payload: String(payload), fault })) });
    }
    return blocks;
  }
  const messagesOf = async (payloads) => (await read(create(payloads))).flatMap(({ messages }) => messages);

  it('gives every message once, in order and unchanged, and ends', async () => {
    const payloads = [...numbers(2500), ...ODD];
    expect((await messagesOf(payloads)).map(({ payload }) => payload)).toEqual(payloads);
    expect(await messagesOf([])).toEqual([]);
  });

  it('gives the same later blocks from every position', async () => {
    const source = create(numbers(2500));
    const blocks = await read(source);
    expect(blocks.length).toBeGreaterThan(1);
    for (const [index, { next }] of blocks.entries()) expect(await read(source, next)).toEqual(blocks.slice(index + 1));
  });

  it('takes a message of the largest size', async () => {
    const messages = await messagesOf([textOf(LIMIT), '1']);
    expect(messages.map(({ payload }) => payload.length)).toEqual([LIMIT, 1]);
  });

  it('keeps a sample of a larger one, and goes on', async () => {
    expectSampleBetween(await messagesOf(['1', textOf(LIMIT + 10), '2']));
  });
}
