import mqtt from 'mqtt';
import { expect, it, onTestFinished } from 'vitest';
import { startMosquitto } from '../support/mosquitto.js';
import { until } from '../support/scratch.js';
import { openTable } from '../tables/support.js';

async function brokerWith(config: string[]) {
  const broker = await startMosquitto({ config });
  onTestFinished(() => broker.stop());
  const publish = async (messages: [topic: string, payload: string][], retain = true) => {
    const client = await mqtt.connectAsync(broker.url, { reconnectPeriod: 0 });
    for (const [at, [topic, payload]] of messages.entries())
      await client.publishAsync(topic, payload, { qos: at === messages.length - 1 ? 1 : 0, retain });
    await client.endAsync();
  };
  return { ...broker, publish };
}

it.each(['5', '3.1.1'])(
  "loads more rows than Mosquitto's queue holds on MQTT %s, and follows them",
  async (version) => {
    const { url, publish } = await brokerWith(['max_queued_messages 1000']);
    const count = 3000;
    await publish(Array.from({ length: count }, (_, n) => [`depots/north/vans/00${n}`, `{"n":${n}}`]));
    const table = await openTable({ type: 'mqtt', url, version, topic: 'depots/{depot}/vans/{van}' });
    const rows = await table.read();
    expect(Object.keys(rows)).toHaveLength(count);
    expect(rows['north/007']).toEqual({ depot: 'north', van: '007', n: 7 });
    expect(await table.read()).toBeUndefined();
    await publish([['depots/north/vans/007', '']]);
    expect(await until(table.read)).not.toHaveProperty(['north/007']);
    expect(table.held.size).toBe(count - 1);
  },
);

it('keeps its rows when the broker comes back with none, and passes over what is not retained', async () => {
  const { url, publish, restart } = await brokerWith(['persistence false']);
  const settings = { type: 'mqtt', url, topic: 'vans/{id}' };
  await publish([['vans/a', '{}']]);
  const first = await openTable(settings);
  expect(await first.read()).toEqual({ a: { id: 'a' } });
  await publish([['vans/b', '{}']], false);
  await until(() => first.warnings.length > 0);
  expect(await first.read()).toBeUndefined();
  await restart();
  await expect(first.read()).rejects.toThrow('Lost the connection');

  const second = await openTable(settings, { held: first.held });
  await expect(second.read()).rejects.toThrow('has no retained message under "vans/+"');
});
