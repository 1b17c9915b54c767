/** Compiles the .proto files that sources name into the spec, so that a replay needs no file. */
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type Protobuf from 'protobufjs';
import { decodeText } from '../../base/encoding.js';
import { ContraflowError, messageOf, type Place, type Problem } from '../../base/errors.js';
import type { ParsedWorkflow } from '../../workflow/parse.js';
import type { ProtoSchema, WorkflowSpec } from '../../workflow/spec.js';
import { suggestOrList } from '../../workflow/suggest.js';

/** A source that `compiled` has a schema for keeps it, since its .proto file may be on another machine. */
export async function embedProtoSchemas(
  { spec, placeOf }: Pick<ParsedWorkflow, 'spec'> & Partial<ParsedWorkflow>,
  compiled?: WorkflowSpec,
): Promise<void> {
  for (const [name, source] of Object.entries(spec.sources)) {
    if (source.proto === undefined) continue;
    const library = (await import('protobufjs')).default;
    const schema = compiled?.sources[name].schema;
    if (schema) {
      source.schema = checked(library, schema, name);
      continue;
    }
    const root = new ProtoFiles(library).compile(source.proto);
    const message = chooseMessage(library, root, source.message, placeOf?.(['sources', name, 'message']));
    source.schema = { message, types: JSON.parse(JSON.stringify(root)) };
  }
}

function checked(library: typeof Protobuf, schema: ProtoSchema, source: string): ProtoSchema {
  try {
    const root = library.Root.fromJSON(schema.types);
    root.resolveAll();
    root.lookupType(schema.message);
    return schema;
  } catch (error) {
    const hint = 'Leave it out, and it is compiled from the .proto file.';
    return refuse({ message: `sources.${source}.schema is not valid: ${messageOf(error)}`, hint });
  }
}

function refuse(problem: Problem): never {
  throw new ContraflowError('WORKFLOW_INVALID', problem);
}

class ProtoFiles {
  private readonly root: Protobuf.Root;
  private readonly texts = new Map<string, string>();

  constructor(private readonly library: typeof Protobuf) {
    this.root = new library.Root();
  }

  compile(file: string): Protobuf.Root {
    this.add(file);
    try {
      this.root.resolveAll();
    } catch (error) {
      const missing = /no such Type or Enum '(.+?)'/.exec(messageOf(error))?.[1];
      if (missing === undefined) refuse({ message: messageOf(error), place: { file } });
      const place = [...this.texts.keys()].map((path) => this.placeOf(path, missing)).find(({ line }) => line);
      refuse({
        message: `the type "${missing}" is not defined`,
        place: place ?? { file },
        hint: 'Define or import it.',
      });
    }
    return this.root;
  }

  private add(file: string): void {
    if (this.texts.has(file)) return;
    let imports: string[];
    try {
      const text = decodeText(readFileSync(file))
        .replace(/^\ufeff/, '')
        .replace(/\r\n?/g, '\n');
      this.texts.set(file, text);
      const parsed = this.library.parse(text, this.root, { keepCase: true });
      imports = [...(parsed.imports ?? []), ...(parsed.weakImports ?? [])];
    } catch (error) {
      const [, cause, line] = /^(.*?)(?: \(line (\d+)\))?$/s.exec(messageOf(error)) as RegExpExecArray;
      refuse({ message: `this is no valid .proto file: ${cause}`, place: { file, line: Number(line) || undefined } });
    }
    for (const name of imports) this.addImport(name, file);
  }

  private addImport(name: string, importer: string): void {
    const wellKnown = this.library.common.get(name);
    if (wellKnown) {
      if (!this.texts.has(name)) this.root.addJSON(wellKnown.nested ?? {});
      this.texts.set(name, '');
      return;
    }
    // It only declares options, which decoding does not need.
    if (name === 'google/protobuf/descriptor.proto') return;
    // An import is relative to the root of its project, which is this folder or one above it.
    for (let folder = dirname(importer); ; folder = dirname(folder)) {
      if (existsSync(join(folder, name))) {
        this.add(join(folder, name));
        return;
      }
      if (folder === dirname(folder)) break;
    }
    const hint = 'It is looked for beside this file and in the folders above it.';
    refuse({ message: `the import "${name}" does not exist`, place: this.placeOf(importer, name), hint });
  }

  private placeOf(file: string, word: string): Place {
    const lines = (this.texts.get(file) ?? '').split('\n');
    const index = lines.findIndex((line) =>
      line
        .replace(/\/\/.*/, '')
        .split(/[\s"'<>,;{}]+/)
        .includes(word),
    );
    return { file, line: index + 1 || undefined };
  }
}

function chooseMessage(
  library: typeof Protobuf,
  root: Protobuf.Root,
  wanted: string | undefined,
  place: Place | undefined,
): string {
  const namesIn = (space: Protobuf.NamespaceBase): string[] =>
    space.nestedArray.flatMap((item) => [
      ...(item instanceof library.Type ? [item.fullName] : []),
      ...(item instanceof library.Namespace ? namesIn(item) : []),
    ]);
  const all = namesIn(root).filter((name) => !name.startsWith('.google.protobuf.'));
  if (all.length === 0) refuse({ message: 'the .proto file defines no message', place });
  const suffix = `.${wanted?.replace(/^\./, '')}`;
  if (all.includes(suffix)) return suffix;
  const found = wanted === undefined ? all : all.filter((name) => name.endsWith(suffix));
  if (found.length === 1) return found[0];
  if (found.length > 1) {
    const hint = `Set "message" to one of: ${found.map((name) => name.slice(1)).join(', ')}.`;
    refuse({ message: 'the .proto file has several messages that the source could mean', place, hint });
  }
  const choices = all.map((name) => name.slice(wanted?.includes('.') ? 1 : name.lastIndexOf('.') + 1));
  return refuse({
    message: `the .proto file has no message "${wanted}"`,
    place,
    hint: suggestOrList(wanted ?? '', choices),
  });
}
