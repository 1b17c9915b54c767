import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';
import { clientPath } from './test/cluster/support/broker.js';
import { MixingSequencer } from './test/support/sequencer.js';
import { fromSourceBundle } from './test/support/source-bundle.js';

const source = (path: string): string => fileURLToPath(new URL(`./src/${path}`, import.meta.url));

// Tests reach only loopback, so they and the processes that they start must not use this machine's proxy.
for (const name of Object.keys(process.env)) if (/^(https?|all|no)_proxy$/i.test(name)) delete process.env[name];
// Nor do they need its certificates, whose loading triples the time that Node takes to start.
delete process.env.NODE_EXTRA_CA_CERTS;

export default defineConfig({
  plugins: [fromSourceBundle],
  resolve: {
    alias: [
      { find: /^contraflow$/, replacement: source('index.ts') },
      { find: /^contraflow\/scheduler$/, replacement: source('scaler/public.ts') },
      { find: /^contraflow\/testing$/, replacement: source('testing/index.ts') },
    ],
  },
  test: {
    globalSetup: 'test/support/build.ts',
    setupFiles: 'test/support/quick-equality.ts',
    sequence: { sequencer: MixingSequencer },
    // Limits catch a hang; they are not speed checks.
    testTimeout: 120_000,
    hookTimeout: 60_000,
    // Tests wait for a quarter to a half of their time, so it takes three to keep two cores busy.
    maxWorkers: 3,
    projects: [
      {
        extends: true,
        test: {
          name: 'default',
          include: ['test/**/*.test.ts'],
          exclude: ['test/{integration,browser,chaos,cluster}/**'],
        },
      },
      { extends: true, test: { name: 'integration', include: ['test/{integration,browser}/**/*.test.ts'] } },
      {
        extends: true,
        test: { name: 'chaos', globalSetup: 'test/chaos/support/build-child.ts', include: ['test/chaos/**/*.test.ts'] },
      },
      {
        extends: true,
        test: {
          name: 'cluster',
          globalSetup: 'test/cluster/support/shared-broker.ts',
          include: ['test/cluster/**/*.test.ts'],
          env: { NODE_PATH: clientPath },
          testTimeout: 300_000,
        },
      },
    ],
  },
});
