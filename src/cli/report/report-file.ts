import { constants } from 'node:fs';
import { access, open, stat, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { ContraflowError } from '../../base/errors.js';
import { PAGE_START } from './page.js';

/** Checks the path before the work starts, and answers how to write there. Unforced, it replaces only a report. */
export async function reportFile(file: string, force = false): Promise<(page: string) => Promise<void>> {
  const refusal = (message: string, hint?: string): ContraflowError =>
    new ContraflowError('BAD_REQUEST', { place: { file }, message, hint });
  const existing = await stat(file).catch(() => undefined);
  if (existing?.isDirectory()) throw refusal('is a folder', 'Name a file, such as report.html.');
  await access(existing ? file : dirname(file), constants.W_OK).catch(({ code }) => {
    throw refusal(code === 'ENOENT' ? 'its folder does not exist' : `cannot be written (${code})`);
  });
  if (existing?.size && !force && !(await isReport(file))) {
    throw refusal('exists, and is not a report', 'Add --force to replace it.');
  }
  return (page) => writeFile(file, page);
}

async function isReport(file: string): Promise<boolean> {
  const handle = await open(file);
  const { buffer } = await handle.read(Buffer.alloc(PAGE_START.length)).finally(() => handle.close());
  return buffer.toString() === PAGE_START;
}
