import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

const source = (path: string): string => fileURLToPath(new URL(`./src/${path}`, import.meta.url));

export default defineConfig({
  resolve: {
    alias: [
      { find: /^contraflow$/, replacement: source('index.ts') },
      { find: /^contraflow\/scheduler$/, replacement: source('scaler/public.ts') },
      { find: /^contraflow\/testing$/, replacement: source('testing/index.ts') },
    ],
  },
  test: {
    globalSetup: 'test/support/build.ts',
    // Limits catch a hang; they are not speed checks.
    testTimeout: 120_000,
    hookTimeout: 60_000,
    maxWorkers: 2,
    projects: [
      {
        extends: true,
        test: { name: 'default', include: ['test/**/*.test.ts'], exclude: ['test/{integration,chaos}/**'] },
      },
      { extends: true, test: { name: 'integration', include: ['test/integration/**/*.test.ts'] } },
      {
        extends: true,
        test: { name: 'chaos', globalSetup: 'test/chaos/support/build-child.ts', include: ['test/chaos/**/*.test.ts'] },
      },
    ],
  },
});
