// `contraflow run` with a checkpoint every 300 ms, so that a life of a second has several.
import { serve } from '../../../src/cli/serve.js';
import { createLogger } from '../../../src/telemetry/create-logger.js';

const { runtime } = await serve({
  workflows: ['workflow.yaml'],
  dataDir: 'data',
  host: '127.0.0.1',
  port: 0,
  workers: 2,
  log: createLogger('info'),
  tuning: { checkpointMs: 300 },
});
await runtime.finished;
