import { execFileSync } from 'node:child_process';

// Threads and child processes run from dist/, so it must match the source under test.
export default function build() {
  execFileSync(process.execPath, ['scripts/build.mjs'], { stdio: 'inherit' });
}
