import { expect, it } from 'vitest';
import { cli } from '../support/cli.js';
import { startPlainBroker } from '../support/plain-broker.js';
import { freePort, scratch, until } from '../support/scratch.js';

// A day apart, so that only a pace that is honoured lets the command end.
const capture = `2026-01-01T00:00:00Z fleet/a/Main Street {"n":1}
not a message
2026-01-01T00:00:00Z fleet/# {"n":0}
2026-01-02T00:00:00Z fleet/b {"n":2}
`;

it.each([
  [['--fast'], 1],
  [['--rate', '50', '--qos', '0'], 0],
  [['--speed', '1000000'], 1],
])('replays a capture with %j, and names the lines that it skips', async (flags, qos) => {
  const { url, received } = await startPlainBroker();
  const cwd = scratch({ 'day.capture': capture });
  const { code, stdout, stderr } = await cli(['publish', 'day.capture', '--broker', url, '--json', ...flags], { cwd });
  expect(code, stderr).toBe(0);
  expect(JSON.parse(stdout)).toMatchObject({ published: 2, skipped: 2 });
  expect(stderr).toMatch(/day\.capture:2: .*\n.*day\.capture:3: /);
  await until(() => received.length === 2);
  expect(received).toEqual([
    { topic: 'fleet/a/Main Street', payload: '{"n":1}', qos },
    { topic: 'fleet/b', payload: '{"n":2}', qos },
  ]);
});

it('fails in one line without a broker or a capture', async () => {
  const cwd = scratch({ 'day.capture': capture });
  const port = await freePort();
  const { url } = await startPlainBroker();
  for (const [args, cause] of [
    [['day.capture'], '--url'],
    [['day.capture', '--url', `mqtt://127.0.0.1:${port}`], String(port)],
    [['absent.capture', '--url', url], 'absent.capture'],
  ] as const) {
    const { code, stderr } = await cli(['publish', ...args], { cwd });
    expect(code).toBe(1);
    expect(stderr).toContain(cause);
    expect(stderr).not.toMatch(/^\s+at /m);
  }
});
