import { expect, it } from 'vitest';
import { busiest, edgeRate } from '../../dashboard/graph/figures.js';
import { pageHeaders, Samples, tilesOf } from '../../src/api/routes/dashboard.js';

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
