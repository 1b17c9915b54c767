import { type Command, Option } from 'commander';
import { ContraflowError } from '../../base/errors.js';
import { type Diagram, diagramOf, RENDERERS } from '../../workflow/diagram.js';
import { type ClientOptions, createClient, withClientOptions } from '../client.js';
import { addCommand } from '../options.js';
import { print, printJson, printWarnings } from '../output.js';

interface GraphOptions extends ClientOptions {
  format: keyof typeof RENDERERS;
}

export function graphCommand(program: Command): void {
  const command = addCommand(program, 'graph', 'draw a workflow as Mermaid, DOT or a Petri net', [
    'graph fleet.yaml',
    'graph fleet.yaml --format dot | dot -Tsvg > fleet.svg',
    'graph --format pnml > running.pnml',
  ])
    .argument('[workflow]', 'a workflow file; left out, the running workflow with its present replicas')
    .addOption(new Option('--format <format>', 'what to print').choices(Object.keys(RENDERERS)).default('mermaid'));
  withClientOptions(command).action(async (file: string | undefined, options: GraphOptions) => {
    const diagram = await (file === undefined ? createClient(options).get<Diagram>(['graph']) : read(file, options));
    if (options.json) printJson(diagram);
    else print(RENDERERS[options.format](diagram));
  });
}

async function read(file: string, { url, dataDir, workflow }: GraphOptions): Promise<Diagram> {
  if (url ?? dataDir ?? workflow) {
    throw new ContraflowError('BAD_REQUEST', 'give a workflow file or point to a running workflow, not both');
  }
  const { loadWorkflow } = await import('../../runtime/load/load-workflow.js');
  const { spec, warnings } = await loadWorkflow(file);
  printWarnings(warnings);
  return diagramOf(spec);
}
