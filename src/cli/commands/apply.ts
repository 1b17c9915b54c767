import type { Command } from 'commander';
import { noted } from '../../base/redaction.js';
import type { ApplyOptions } from '../../runtime/public/changes.js';
import {
  type ChangeFlags,
  openWindows,
  sendChange,
  type WindowFlags,
  withChangeOptions,
  withWindowOptions,
} from '../change.js';
import { addCommand, nameList } from '../options.js';
import { printWarnings } from '../output.js';

export function applyCommand(program: Command): void {
  const command = addCommand(program, 'apply', 'make a running workflow match its edited file, in one change', [
    'apply fleet.yaml --dry-run',
    'apply fleet.yaml --if-revision 7',
  ])
    .argument('<workflow>', 'a workflow file, YAML or JSON')
    .option('--reset-state <services>', 'services that start with no state, such as a,b', nameList)
    .option('--no-trial', 'do not try changed services on recent input first');
  withChangeOptions(withWindowOptions(command)).action(apply);
}

async function apply(file: string, flags: ChangeFlags & WindowFlags & ApplyOptions): Promise<void> {
  const { compileWorkflow } = await import('../compile-workflow.js');
  const { spec, bundles, warnings } = await compileWorkflow(file);
  printWarnings(warnings);
  const { resetState, trial } = flags;
  const body = { spec, bundles, ...noted(), resetState, trial, windows: openWindows(flags) };
  await sendChange(['apply'], body, flags);
}
