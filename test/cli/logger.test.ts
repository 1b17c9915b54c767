import { expect, it } from 'vitest';
import { createLogger } from '../../src/telemetry/create-logger.js';

const topic = 'fleet/\u001b[2J\u009b\n\u202e';

function logged(isTTY: boolean) {
  const lines: string[] = [];
  const log = createLogger('info', { isTTY, write: (line) => lines.push(line) }).child({ workflow: 'fleet' });
  log.debug({}, 'Below the level');
  log.warn({ topic }, 'Odd \u0007topic');
  expect(lines).toHaveLength(1);
  expect(lines[0]).toMatch(/^[ -~]+\n$/);
  return lines[0];
}

it('writes JSON that keeps the exact text when stderr is no terminal', () => {
  expect(JSON.parse(logged(false))).toMatchObject({ level: 'warn', workflow: 'fleet', topic, msg: 'Odd \u0007topic' });
});

it('writes a readable line to a terminal', () => {
  expect(logged(true)).toMatch(/^\d\d:\d\d:\d\d warn {2}Odd \\u0007topic {2}workflow=fleet {2}topic="fleet/);
});
