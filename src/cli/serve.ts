/** A runtime with its API in front, as `run` and `demo` start it. */
import { randomBytes } from 'node:crypto';
import { type ApiOptions, startApi } from '../api/server.js';
import type { Runtime, RuntimeOptions } from '../runtime/handles.js';
import { startRuntime } from '../wiring.js';
import { checkedToken, readAccess, writeAccess } from './access-file.js';

export interface ServeOptions extends Omit<RuntimeOptions, 'log'>, Omit<ApiOptions, 'token'> {
  /** Left out: the one kept in the data directory, made at the first start. */
  token?: string;
}

export interface Served {
  runtime: Runtime;
  url: string;
  /** Drains. The API answers until that is done. */
  stop(): Promise<void>;
}

export async function serve(options: ServeOptions): Promise<Served> {
  const { workflows, dataDir, workers, workerMemoryMb, stallMs, log } = options;
  const token = checkedToken(options.token ?? readAccess(dataDir).token ?? randomBytes(24).toString('hex'));
  const kept = options.token === undefined ? token : undefined;

  // The port comes first, so that a clash is reported before any source is read.
  const api = await startApi({ ...options, token });
  let runtime: Runtime | undefined;
  try {
    runtime = await startRuntime({ workflows, dataDir, workers, workerMemoryMb, stallMs, log });
    // Only now is the directory ours: a refused start must not redirect the clients of the runtime that holds it.
    writeAccess(dataDir, { url: api.url, token: kept });
  } catch (error) {
    await Promise.allSettled([runtime?.stop(), api.close()]);
    throw error;
  }
  api.serve(runtime);

  const stop = async (): Promise<void> => {
    try {
      await runtime.stop();
      writeAccess(dataDir, { token: kept });
    } finally {
      await api.close();
    }
  };
  return { runtime, url: api.url, stop };
}
