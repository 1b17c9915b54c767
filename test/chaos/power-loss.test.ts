import { expect, test } from 'vitest';
import { dropUnsynced } from './support/power-cut.js';
import { seeded } from './support/random.js';
import { createRig } from './support/rig.js';

/** The order of durability, with the gap before and after each thing that is made durable. */
const STEPS = [
  'journal written',
  'journal synced',
  'plan written',
  'plan renamed',
  'outbox written',
  'outbox synced',
  'file sink written',
  'cursor renamed',
  'checkpoint due',
  'checkpoint done',
  'journal trimmed',
];

test('the power fails at each step of the order of durability', { timeout: 300_000 }, async () => {
  const random = seeded();
  const rig = await createRig({ eager: true });
  for (const step of STEPS) {
    await rig.start();
    await rig.flowing();
    await rig.subject.inject({ trap: { step } });
    rig.padding = step === 'journal trimmed' ? 'x'.repeat(100_000) : '';
    if (step.startsWith('plan')) await rig.deploy();
    await rig.subject.killed();
    const undone = dropUnsynced(rig.folder, random);
    if (/written|renamed|trimmed/.test(step)) expect(undone, `what was unsynced at "${step}"`).toBeGreaterThan(0);
  }
  rig.padding = '';
  await rig.start();
  await rig.audit();
});
