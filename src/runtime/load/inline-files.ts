import { ContraflowError, messageOf, type Problem } from '../../base/errors.js';
import { readDataFile } from '../../formats/data-file.js';
import { isRecord } from '../../workflow/field-reader.js';
import { type FileParam, fileParams } from '../../workflow/file-params.js';
import type { ParsedWorkflow } from '../../workflow/parse.js';

/** Replaces each `{ $file: PATH }` by the file's content. It becomes part of the plan, so a replay sees the same data. */
export async function inlineFiles({ spec, placeOf }: ParsedWorkflow): Promise<void> {
  const problems: Problem[] = [];
  for (const [name, service] of Object.entries(spec.services)) {
    for (const param of fileParams(service.params)) {
      const { path } = param;
      try {
        const content = await contentOf(param);
        const parent = path.slice(0, -1).reduce<object>((value, step) => Reflect.get(value, step), service);
        Reflect.set(parent, path[path.length - 1], content);
      } catch (error) {
        if (error instanceof ContraflowError) problems.push(...error.problems);
        else problems.push({ place: placeOf(['services', name, ...path, '$file']), message: messageOf(error) });
      }
    }
  }
  if (problems.length > 0) throw new ContraflowError('WORKFLOW_INVALID', problems);
}

async function contentOf({ holder: { $file, ...others }, path }: FileParam): Promise<unknown> {
  if (typeof $file !== 'string' || $file === '') throw new Error('$file takes a path, such as ./zones.geojson');
  const [other] = Object.keys(others);
  if (other !== undefined) throw new Error(`$file stands alone in its map, so "${other}" cannot be beside it`);
  const content = await readDataFile($file);
  if (path.length === 1 && !isRecord(content)) {
    throw new Error(`${$file} is not a map, so it cannot be all of the params; write params: { NAME: { $file: ... } }`);
  }
  return content;
}
