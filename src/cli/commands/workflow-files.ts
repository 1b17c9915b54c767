/** The commands that read a workflow file without running it: `check`, `schema` and `graph`. */

import { type Command, Option } from 'commander';
import { type Diagram, diagramOf, RENDERERS } from '../../workflow/diagram.js';
import { Client, type ClientOptions, withClientOptions } from '../client.js';
import { addCommand, usageError } from '../options.js';
import { counted, print, printJson, printResult, printWarnings } from '../output.js';

interface GraphOptions extends ClientOptions {
  format: keyof typeof RENDERERS;
}

export function addWorkflowFileCommands(program: Command): void {
  addCommand(program, 'check', 'validate a workflow and load its services, without running it', ['check fleet.yaml'])
    .argument('<workflow>', 'a workflow file, YAML or JSON')
    .option('--json', 'print the result as JSON')
    .action(check);

  addCommand(program, 'schema', 'print the JSON Schema of workflow files, for an editor', [
    'schema > workflow.schema.json',
  ])
    .option('--json', 'changes nothing: the schema is JSON')
    .action(async () => {
      await import('../../app/connectors.js');
      const { workflowJsonSchema } = await import('../../workflow/schema/json-schema.js');
      // Not printJson, which would take the entry for a key such as "password" for a secret.
      process.stdout.write(`${JSON.stringify(workflowJsonSchema(), null, 2)}\n`);
    });

  const graph = addCommand(program, 'graph', 'draw a workflow as Mermaid, DOT or a Petri net', [
    'graph fleet.yaml',
    'graph fleet.yaml --format dot | dot -Tsvg > fleet.svg',
    'graph --format pnml > running.pnml',
  ])
    .argument('[workflow]', 'a workflow file; left out, the running workflow with its present replicas')
    .addOption(new Option('--format <format>', 'what to print').choices(Object.keys(RENDERERS)).default('mermaid'));
  withClientOptions(graph).action(async (file: string | undefined, options: GraphOptions) => {
    const diagram = await (file === undefined
      ? new Client(options).get<Diagram>(['graph'])
      : diagramOfFile(file, options));
    printResult(options, diagram, () => RENDERERS[options.format](diagram));
  });
}

async function check(file: string, options: { json?: boolean }): Promise<void> {
  const { checkWorkflow } = await import('../../app/runtime.js');
  const { spec, services, warnings } = await checkWorkflow(file);
  // Names only: the settings of sources and sinks may hold passwords.
  const sources = Object.keys(spec.sources);
  const sinks = Object.keys(spec.sinks);
  const tables = spec.tables && Object.keys(spec.tables);
  printWarnings(warnings);
  if (options.json) return printJson({ name: spec.name, sources, tables, services, sinks, warnings });

  const parts = [counted(sources.length, 'source'), counted(services.length, 'service'), counted(sinks.length, 'sink')];
  if (tables) parts.splice(1, 0, counted(tables.length, 'table'));
  print(`Workflow ${spec.name} is valid: ${parts.join(', ')}.`);
  for (const { name, version, keyed, sole } of services)
    print(`  ${name} v${version}, ${sole ? 'one subscription' : keyed ? 'keyed' : 'stateless'}`);
}

async function diagramOfFile(file: string, { url, dataDir, workflow }: GraphOptions): Promise<Diagram> {
  if (url ?? dataDir ?? workflow) {
    throw usageError('give a workflow file or point to a running workflow, not both');
  }
  await import('../../app/connectors.js');
  const { loadWorkflow } = await import('../../runtime/load/load-workflow.js');
  const { spec, warnings } = await loadWorkflow(file);
  printWarnings(warnings);
  return diagramOf(spec);
}
