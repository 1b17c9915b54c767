import { existsSync } from 'node:fs';
import { resolve } from 'node:path';

// Real captures are not ours to commit. Tests that need them are skipped without the folder, except in CI.
const folder = resolve(process.env.CONTRAFLOW_TEST_DATA ?? '../shared/data');

export const noRealData = !existsSync(folder) && !process.env.CONTRAFLOW_REQUIRE_DATA;
export const realData = (name: string): string => resolve(folder, name);
