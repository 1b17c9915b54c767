import assert from 'node:assert/strict';
import { test } from 'node:test';
import { testWorkflow } from 'contraflow/testing';

const time = '2025-01-01T12:00:00Z';

test('the odometer adds up the distance of each vehicle', async () => {
  const fleet = await testWorkflow('./fleet.yaml');
  await fleet.send('vehicles', { time, lat: 60, lon: 25 }, { topic: 'fleet/van-1/telemetry' });
  await fleet.send('vehicles', { time, lat: 61, lon: 25 }, { topic: 'fleet/van-2/telemetry' });
  await fleet.send('vehicles', { time, lat: 60.001, lon: 25 }, { topic: 'fleet/van-1/telemetry' });

  // A thousandth of a degree of latitude is 111 m.
  assert.deepEqual(fleet.output('odometer'), [
    { vehicle: 'van-1', metres: 0 },
    { vehicle: 'van-2', metres: 0 },
    { vehicle: 'van-1', metres: 111 },
  ]);
  assert.deepEqual(fleet.deadLetters, []);
});
