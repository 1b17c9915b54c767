import { execFileSync } from 'node:child_process';
import type { TestProject } from 'vitest/node';

// Threads and child processes run from dist/, so it must match the source under test.
export default function build(project: TestProject) {
  // Each project inherits this setup, and one build serves them all.
  if (!project.isRootProject()) return;
  execFileSync(process.execPath, ['scripts/build.mjs'], { stdio: 'inherit' });
}
