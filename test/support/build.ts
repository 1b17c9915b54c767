import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import type { TestProject } from 'vitest/node';
import { bundleSource } from './source-bundle.js';

// Threads and child processes run from dist/, so it must match the source under test.
export default async function build(project: TestProject) {
  // Each project inherits this setup, and one build serves them all.
  if (!project.isRootProject()) return;
  execFileSync(process.execPath, ['scripts/build.mjs'], { stdio: 'inherit' });
  // These two follow each file of the source.
  if (project.config.watch || project.config.coverage.enabled) return;

  const folder = mkdtempSync(join(tmpdir(), 'contraflow-build-'));
  const bundle = join(folder, 'source.cjs');
  await bundleSource(bundle);
  const codeCache = JSON.stringify(resolve('test/support/code-cache.cjs'));
  process.env.TEST_SOURCE_BUNDLE = bundle;
  process.env.TEST_CODE_CACHE = folder;
  process.env.NODE_OPTIONS = `${process.env.NODE_OPTIONS ?? ''} --require ${codeCache}`;
  const save = `process.argv.slice(1).forEach(require(${codeCache}).save)`;
  execFileSync(process.execPath, ['-e', save, bundle, resolve('dist/worker.cjs')], { stdio: 'inherit' });
  return () => rmSync(folder, { recursive: true, force: true });
}
