import { ContraflowError, messageOf } from '../../errors.js';
import { WorkerThread } from '../coordinator/worker-thread.js';
import type { Bundle } from '../modules/bundle.js';

const DEADLINE_MS = 20_000;

/** Runs code that is not yet trusted to finish on a thread of its own, which is ended afterwards. */
export async function onSpareWorker<T>(work: (spare: SpareWorker) => Promise<T>): Promise<T> {
  const thread = new WorkerThread(-1);
  try {
    return await work(new SpareWorker(thread));
  } finally {
    void thread.stop();
  }
}

export class SpareWorker {
  constructor(private readonly thread: WorkerThread) {}

  /** Blames the bundle if the thread hangs or dies. */
  async run<T>(bundle: Bundle, doing: string, call: (thread: WorkerThread) => Promise<T>): Promise<T> {
    let timer: NodeJS.Timeout | undefined;
    const deadline = new Promise<never>((_, reject) => {
      timer = setTimeout(() => reject(new Error(`it did not finish in ${DEADLINE_MS / 1000} s`)), DEADLINE_MS);
    });
    try {
      return await Promise.race([call(this.thread), deadline]);
    } catch (error) {
      if (error instanceof ContraflowError && error.code !== 'WORKER_FAILED') throw error;
      throw new ContraflowError('MODULE_INVALID', {
        message: `${doing}: ${messageOf(error)}`,
        place: { file: bundle.file },
      });
    } finally {
      clearTimeout(timer);
    }
  }
}
