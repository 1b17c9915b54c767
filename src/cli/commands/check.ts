import type { Command } from 'commander';
import { addCommand } from '../options.js';
import { counted, print, printJson, printWarnings } from '../output.js';

export function checkCommand(program: Command): void {
  addCommand(program, 'check', 'validate a workflow and load its services, without running it', ['check fleet.yaml'])
    .argument('<workflow>', 'a workflow file, YAML or JSON')
    .option('--json', 'print the result as JSON')
    .action(check);
}

async function check(file: string, options: { json?: boolean }): Promise<void> {
  const { checkWorkflow } = await import('../../app/runtime.js');
  const { spec, services, warnings } = await checkWorkflow(file);
  // Names only: the settings of sources and sinks may hold passwords.
  const sources = Object.keys(spec.sources);
  const sinks = Object.keys(spec.sinks);
  printWarnings(warnings);
  if (options.json) return printJson({ name: spec.name, sources, services, sinks, warnings });

  const parts = [counted(sources.length, 'source'), counted(services.length, 'service'), counted(sinks.length, 'sink')];
  print(`Workflow ${spec.name} is valid: ${parts.join(', ')}.`);
  for (const { name, version, keyed } of services) print(`  ${name} v${version}, ${keyed ? 'keyed' : 'stateless'}`);
}
