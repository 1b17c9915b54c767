import { describe, expect, onTestFinished, test } from 'vitest';
import { FakeInlet, numbers, plainClient, publishAll, subscribedSource } from '../mqtt/support.js';
import { startMosquitto } from '../support/mosquitto.js';
import { until } from '../support/scratch.js';

async function mosquitto(...config: string[]) {
  const broker = await startMosquitto({ config });
  onTestFinished(() => broker.stop());
  return broker;
}

/** All that the source has journalled once a last message has passed. */
async function payloadsOf(inlet: FakeInlet, url: string, topic: string) {
  await publishAll(url, ['end'], { topic });
  await until(() => inlet.payloads.includes('end'));
  return inlet.payloads.slice(0, -1);
}

describe.each(['3.1.1', '5'])('MQTT %s', (version) => {
  test('overlapping topics bring each message once, and no others', async () => {
    const { url } = await mosquitto('allow_duplicate_messages true');
    const topic = ['fleet/{vehicle}/fix', 'fleet/bus/+', 'depot/#', 'depot/{name}'];
    const { inlet } = await subscribedSource({ url, version, topic });
    const topics = ['fleet/bus/fix', 'fleet/van/fix', 'fleet/van/door', 'fleet/bus/door', 'depot/1'];
    for (const topic of topics) await publishAll(url, [topic], { topic });
    expect(await payloadsOf(inlet, url, 'depot/1')).toEqual(topics.filter((topic) => topic !== 'fleet/van/door'));
  });

  test('topics that are widened and narrowed under load lose and double nothing, retained messages included', async () => {
    const { url } = await mosquitto('allow_duplicate_messages true');
    const { client } = await plainClient(url);
    await client.publishAsync('fleet/1', 'kept', { qos: 1, retain: true });
    await client.publishAsync('fleet/2', 'also kept', { qos: 1, retain: true });
    const inlet = new FakeInlet();
    let { source } = await subscribedSource({ url, version, topic: ['fleet/1'] }, {}, inlet);
    let [sent, sending] = [0, true];
    const load = (async () => {
      while (sending) await client.publishAsync('fleet/1', String(sent++), { qos: 1 });
    })();
    for (const topic of ['fleet/+', 'fleet/1']) {
      await inlet.received(inlet.messages.length + 20);
      await source.stop();
      ({ source } = await subscribedSource({ url, version, topic: [topic] }, {}, inlet));
    }
    sending = false;
    await load;
    await publishAll(url, ['unwanted'], { topic: 'fleet/2' });
    const payloads = await payloadsOf(inlet, url, 'fleet/1');
    expect(payloads.filter((payload) => payload !== 'also kept')).toEqual(['kept', ...numbers(sent)]);
    expect(payloads).toHaveLength(sent + 2);
  });

  test('a shared subscription is told from a plain one when the topics change', async () => {
    const { url } = await mosquitto('allow_duplicate_messages true');
    const inlet = new FakeInlet();
    await (await subscribedSource({ url, version }, {}, inlet)).source.stop();
    await subscribedSource({ url, version, topic: ['$share/g/fleet/{vehicle}'] }, {}, inlet);
    await publishAll(url, ['a']);
    expect(await payloadsOf(inlet, url, 'fleet/1')).toEqual(['a']);
  });

  test('a broker that grants only QoS 0 is reported', async () => {
    const { url } = await mosquitto('max_qos 0');
    const { inlet } = await subscribedSource({ url, version });
    expect(inlet.problems).toEqual([expect.stringMatching(/granted only QoS 0 for "fleet\/\+"/)]);
  });
});
