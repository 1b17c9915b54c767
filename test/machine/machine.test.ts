import { totalmem } from 'node:os';
import { expect, onTestFinished, test, vi } from 'vitest';
import { usableCores } from '../../src/base/machine.js';
import { scratch } from '../support/scratch.js';

const V1 = '4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/\n';
const v1 = (quota: number) => ({ 'cpu/cpu.cfs_quota_us': `${quota}\n`, 'cpu/cpu.cfs_period_us': '100000\n' });

test.each<[string, string, Record<string, string>, number]>([
  ['docker --cpus 2', '0::/\n', { 'cpu.max': '200000 100000\n' }, 2],
  ['a quarter of a core', '0::/\n', { 'cpu.max': '25000 100000\n' }, 1],
  ['no quota', '0::/\n', { 'cpu.max': 'max 100000\n' }, 64],
  ['a quota over the cores', '0::/\n', { 'cpu.max': '9900000 100000\n' }, 64],
  [
    "a systemd slice's quota",
    '0::/fleet.slice/contraflow.service\n',
    { 'fleet.slice/cpu.max': '250000 100000\n', 'fleet.slice/contraflow.service/cpu.max': 'max 100000\n' },
    3,
  ],
  ['cgroup v1', V1, v1(400_000), 4],
  ['cgroup v1 and no quota', V1, v1(-1), 64],
  ['no cgroups', '', {}, 64],
])('a machine of 64 cores with %s', (_case, groups, files, cores) => {
  const mounted = Object.entries(files).map(([path, text]) => [`sys/fs/cgroup/${path}`, text]);
  expect(usableCores(scratch({ 'proc/self/cgroup': groups, ...Object.fromEntries(mounted) }), 64)).toBe(cores);
});

test.each([
  [256 * 2 ** 20, 128],
  [2 ** 30, 512],
  // Node says either of these for no limit.
  [0, Math.round(Math.min(4096, totalmem() / 2 ** 21))],
  [2 ** 64, Math.round(Math.min(4096, totalmem() / 2 ** 21))],
])("with a memory limit of %d bytes, a worker's heap is %d MB", async (limit, heapMb) => {
  const spy = vi.spyOn(process, 'constrainedMemory').mockReturnValue(limit);
  onTestFinished(() => spy.mockRestore());
  vi.resetModules();
  expect((await import('../../src/runtime/workers/stall-watch.js')).DEFAULT_MEMORY_MB).toBe(heapMb);
});
