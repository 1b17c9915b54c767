import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { dropUnsynced } from './support/power-cut.js';
import { SEED, seeded } from './support/random.js';
import { createRig, type Rig } from './support/rig.js';

const KILLS = Number(process.env.CHAOS_KILLS ?? 8);
const random = seeded();

/** Each starts the runtime and sees to its death. */
const MOMENTS: Record<string, (rig: Rig) => Promise<unknown>> = {
  async 'at any time'(rig) {
    await rig.start();
    await sleep(random(900));
    await rig.subject.stop();
  },
  async 'in a change'(rig) {
    await rig.start();
    await rig.subject.inject({ trap: { step: random(3) ? 'plan written' : 'bundle written', afterMs: random(120) } });
    await rig.deploy();
  },
  async 'in a checkpoint'(rig) {
    await rig.start();
    await sleep(random(300));
    await rig.subject.inject({ trap: { step: 'checkpoint begun', afterMs: random(5) } });
  },
  async 'with acknowledgements lost'(rig) {
    await rig.start();
    rig.input.proxy.loseAcknowledgements();
    await sleep(100 + random(800));
    await rig.subject.stop();
  },
  async 'in recovery'(rig) {
    rig.spawn({ trap: { step: 'journal opened', afterMs: random(400) } });
  },
};

test(`${KILLS} kills lose nothing and count nothing twice (seed ${SEED})`, {
  timeout: 120_000 + KILLS * 15_000,
}, async () => {
  expect(KILLS, 'CHAOS_KILLS').toBeGreaterThan(0);
  const rig = await createRig({ eager: true });
  await rig.start();
  await rig.flowing();
  await rig.subject.stop();

  const names = Object.keys(MOMENTS);
  const counts = Object.fromEntries([...names, 'with a power cut', 'files or names undone'].map((name) => [name, 0]));
  for (let kill = 0; kill < KILLS; kill++) {
    // Even a short run meets every moment.
    const moment = names[kill] ?? names[random(names.length)];
    await MOMENTS[moment](rig);
    await rig.subject.killed();
    counts[moment]++;
    if (kill % 20 === 19) console.log(`${kill + 1} kills`);
    if (random(2)) continue;
    counts['with a power cut']++;
    counts['files or names undone'] += dropUnsynced(rig.folder, random);
  }

  await rig.start();
  await rig.audit();
  const { sent, acknowledged, repeats } = rig.ledger;
  console.log({ ...counts, sent: sent.length, acknowledged: acknowledged.size, 'repeated deliveries': repeats });
});
