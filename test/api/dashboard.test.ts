import { afterEach, expect, it, vi } from 'vitest';
import { busiest, edgeRate } from '../../dashboard/graph/figures.js';
import { pageHeaders, Samples, tilesOf } from '../../src/api/routes/dashboard.js';
import { alertIn, cellIn, MapSampler, vehicleIn } from '../../src/api/routes/dashboard-map.js';

afterEach(() => void vi.useRealTimers());

it('keeps fifteen minutes of rates', () => {
  const samples = new Samples();
  for (let second = 1; second <= 1000; second++) {
    const sources = [{ name: 'in', in: 70 * second, pending: 30 * second, out: 70 * second }];
    const services = [{ name: 'window', replicas: 3, out: 60 * Math.floor((second + 5) / 30) }];
    samples.add({ sources, services, lagMs: 5 }, second * 1000);
  }
  expect(samples.after(0)).toHaveLength(900);
  expect(samples.after(999_000)).toEqual([{ at: 1_000_000, input: 100, throughput: 70, lagMs: 5, replicas: 3 }]);
  expect(samples.outRates).toEqual({ in: 70, window: 2 });
});

it('finds vehicles, cells and alerts by their fields', () => {
  expect(vehicleIn({ deviceId: 7, position: { latitude: '60.1', lng: 24.9 } })).toEqual({
    id: '7',
    lat: 60.1,
    lon: 24.9,
  });
  for (const [lat, lon] of [
    [0, 0],
    [91, 1],
    ['', 1],
    [null, 1],
    ['north', 1],
  ]) {
    expect(vehicleIn({ vehicle: 'a', lat, lon })).toBeUndefined();
  }
  expect(cellIn({ cell: '891126d3067ffff', level: 'slow' })).toMatchObject({ level: 'slow' });
  expect(cellIn({ cell: 'tower 4', level: 'slow' })).toBeUndefined();
  expect(alertIn({ type: 'speeding-start', vehicle: 'a' })).toEqual({ what: 'speeding-start', vehicle: 'a' });
  for (const type of ['speeding-end', 'location']) expect(alertIn({ type, vehicle: 'a' })).toBeUndefined();
});

it('samples a bounded share of a fast feed, and nothing once nobody looks', () => {
  vi.useFakeTimers();
  const listeners = new Set();
  const tap = (_node, listener) => {
    listeners.add(listener);
    return () => listeners.delete(listener);
  };
  const closed = vi.fn();
  const sampler = new MapSampler({ graph: () => ({ nodes: [{ name: 'in', kind: 'source' }] }), tap }, closed);
  let taken = 0;
  for (let step = 0; step < 6000; step++) {
    if (step % 200 === 0) sampler.read(0);
    for (const listener of [...listeners]) {
      listener(Array.from({ length: 200 }, () => ({ id: '', time: 0, value: { vehicle: taken++, lat: 1, lon: 1 } })));
    }
    vi.advanceTimersByTime(10);
  }
  // 500 a second for a minute, and each rest is within a quarter of its due.
  expect(taken).toBeGreaterThan(30_000 / 1.3);
  expect(taken).toBeLessThan(30_000 / 0.7);
  const { vehicles, cursor } = sampler.read(0);
  expect(vehicles).toHaveLength(2000);
  expect(sampler.read(cursor).vehicles).toEqual([]);
  vi.advanceTimersByTime(6000);
  expect([listeners.size, vi.getTimerCount(), closed.mock.calls.length]).toEqual([0, 0, 1]);
});

it('lets the page load tiles from the one origin that is set', () => {
  const policy = (url) => pageHeaders(tilesOf({ CONTRAFLOW_TILE_URL: url }))['content-security-policy'];
  expect(policy('')).toContain("img-src 'self' data:;");
  expect(policy('https://{s}.example.com/{z}/{x}/{y}.png')).toContain('data: https://*.example.com;');
  for (const url of ['example.com/{z}/{x}/{y}', 'https://example.com/', 'https://a b/{z}/{x}/{y}']) {
    expect(() => policy(url)).toThrow('CONTRAFLOW_TILE_URL must be');
  }
});

it('names a bottleneck only when a service holds the workflow back', () => {
  const verdict = (load, lagMs) =>
    busiest({
      services: [
        { name: 'a', load: 0.1 },
        { name: 'b', load },
      ],
      lagMs,
    });
  expect(verdict(0.9, 0)).toMatchObject({ service: { name: 'b' }, limits: true });
  expect([verdict(0.6, 0).limits, verdict(0.6, 5000).limits, verdict(0.2, 5000).limits]).toEqual([false, true, false]);
});

it('works out the rates of shares and side outputs', () => {
  const from = [
    { node: 'a', share: 0.25 },
    { node: 'b', output: 'late' },
  ];
  expect(from.map((edge) => edgeRate(edge, { from }, 28, { a: 100, b: 900 }))).toEqual([25, 3]);
});
