import { aggregates, tumblingWindow } from 'contraflow';
import { describe, expect, test } from 'vitest';
import silentVehicle from '../../src/services/silent-vehicle.js';
import { countsOf, feed, fleet, lastResults } from './feed.js';

const MINUTE = 60_000;

describe.each([
  [30, 3],
  [30, 80],
  [300, 3],
  [300, 80],
])('polled every %d s, a fleet of %d', (every, size) => {
  const vehicles = fleet(size);

  /** Each vehicle reports every 20 s, and the server publishes its reports up to 90 s later. */
  function polled() {
    const rig = feed(
      {
        windows: tumblingWindow('minutes', { size: '1m', aggregate: aggregates.count() }),
        alerts: (fixes$) => silentVehicle.pipeline(fixes$, { params: silentVehicle.params({}) }),
      },
      { in: { type: 'http-poll', url: 'http://host', every: `${every}s`, time: 'time' } },
    );
    const published = (n: number) => Math.floor((rig.now - ((n * 45) % 91) * 1000) / 20_000) * 20_000;
    const poll = (minutes: number, listed = vehicles) => {
      for (let seconds = 0; seconds < 60 * minutes; seconds += every) {
        rig.send(listed.map((vehicle) => ({ vehicle, time: published(vehicles.indexOf(vehicle)) })));
        rig.drive(every + 1, []);
      }
    };
    return { rig, poll, alerts: () => rig.output.alerts.map(({ vehicle, type }) => `${vehicle} ${type}`) };
  }

  test('has no late record and no alert, through an outage and a restart', () => {
    const { rig, poll, alerts } = polled();
    poll(20);
    rig.down.add('in');
    rig.drive(1200, []);
    rig.down.clear();
    poll(15);
    rig.restart(1200);
    rig.drive(every, []);
    poll(15);
    expect([alerts(), rig.letters]).toEqual([[], []]);
    expect(rig.output.windows.filter(({ revised }) => revised)).toEqual([]);
    rig.drive(420, []);
    expect(lastResults(rig.output.windows)).toEqual(countsOf(rig.sent, MINUTE));
  });

  test('has an alert for the one vehicle that stops', () => {
    const { poll, alerts } = polled();
    poll(10);
    poll(every === 30 ? 13 : 15, vehicles.slice(1));
    expect(alerts()).toEqual(['v0 vehicle-silent']);
  });

  test.runIf(size > 10)('has none when the server gives one stale answer', () => {
    const { rig, poll, alerts } = polled();
    poll(10);
    rig.drive(every, []);
    poll(10);
    expect([alerts(), rig.letters]).toEqual([[], []]);
  });
});
