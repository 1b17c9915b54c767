/** The file source. It reads one file, or those that a glob matches, to the end. */

import { stat } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { ContraflowError, messageOf } from '../../base/errors.js';
import { type CheckContext, defineSource } from '../../connector/define.js';
import { matchingFiles } from '../../runtime/load/matching-files.js';
import { fileOf, isFiniteSource } from '../../workflow/connectors.js';
import type { SettingProblem } from '../../workflow/graph.js';
import type { FileSourceSpec } from '../../workflow/spec.js';
import { fileSourceSettings } from './settings.js';

export const fileSource = defineSource({
  description: 'Reads a file, or the files that a glob matches.',
  settings: fileSourceSettings,
  docs: {
    path: "The file, from the workflow's folder.",
    topic: 'Which lines of a capture are read.',
    header: 'Whether a CSV row names the columns. Left out: detected.',
    delimiter: 'What parts CSV cells. Left out: detected.',
  },
  finite: true,
  paths: { path: 'input' },
  positionDependsOn: ['path', 'format'],
  topics: 'topic',
  inspect: checkColumns,
  open: (spec, { dataDir = tmpdir(), instanceId, currentSpec, log }) => ({
    async *read(position, { note, signal }) {
      const { readFiles } = await import('./reading.js');
      const outputs = Object.values(currentSpec?.().sinks ?? {}).flatMap((sink) => fileOf('sinks', sink) ?? []);
      const spillPrefix = join(dataDir, `sort-${instanceId}`);
      const withTimes = Object.values(currentSpec?.().sources ?? {}).filter(isFiniteSource).length > 1;
      yield* readFiles({ spec, position, note, outputs, spillPrefix, withTimes }, log, signal);
    },
  }),
});

/** Throws if a CSV file lacks a column that the settings name. */
async function checkColumns(source: FileSourceSpec, { path: at }: CheckContext): Promise<void> {
  if (source.format !== 'csv') return;
  const { layoutOfFile, missingColumns } = await import('../../formats/csv/framer.js');
  const { folder, names, isGlob } = matchingFiles(source.path);
  const problems: SettingProblem[] = [];
  for (const file of names.map((match) => join(folder, match))) {
    // Reading a pipe would use up its rows.
    if (!(await stat(file)).isFile()) continue;
    const layout = await layoutOfFile(file, source).catch((error: unknown) => {
      problems.push({ message: `${file}: ${messageOf(error)}`, setting: [...at, 'path'] });
    });
    for (const { path, message } of layout ? missingColumns(source, layout) : []) {
      problems.push({ message: isGlob ? `${file}: ${message}` : message, setting: [...at, ...path] });
    }
    // The files of a glob are usually alike, so the first says it all.
    if (problems.length > 0) throw new ContraflowError('WORKFLOW_INVALID', problems);
  }
}
