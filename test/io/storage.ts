import '../../src/app/connectors.js';
import { onTestFinished } from 'vitest';
import { openDataDirectory } from '../../src/storage/data-directory.js';
import { scratch } from '../support/scratch.js';

export async function openStorage() {
  const directory = await openDataDirectory(scratch());
  const storage = await directory.workflow('test', (error) => {
    throw error;
  });
  onTestFinished(async () => {
    await storage.close();
    await directory.close();
  });
  return storage;
}
