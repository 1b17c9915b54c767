// `contraflow run` with a checkpoint every 300 ms, so that a life of a second has several.
import { serve } from '../../../src/cli/serve.js';
import { createLogger } from '../../../src/telemetry/create-logger.js';

const log = createLogger('info');
const { runtime, url } = await serve({
  workflows: ['workflow.yaml'],
  dataDir: 'data',
  host: '127.0.0.1',
  port: 0,
  tokens: { full: process.env.CONTRAFLOW_TOKEN },
  workers: 2,
  log,
  tuning: { checkpointMs: 300 },
});
log.info({ url }, 'The API is listening');
await runtime.finished;
