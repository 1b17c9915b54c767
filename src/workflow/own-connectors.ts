/**
 * The part of checking a workflow that concerns a user's own connectors. Their modules are loaded beforehand, since
 * that takes I/O. Their settings stay in the spec as they were written, and are read again each time that one opens.
 */

import { messageOf, type Problem } from '../base/errors.js';
import type { ConnectorBundle, SinkTraits, SourceTraits } from './connector-spec.js';
import { type ConnectorSection, DERIVED_KEYS, isOwnType, ownSettingsOf } from './connectors.js';
import type { Path, PathProblem } from './graph.js';
import { type WrittenNode, writtenNodes } from './outline.js';
import type { WorkflowSpec } from './spec.js';

/** What checking a workflow needs of a loaded connector. */
export interface ConnectorModule {
  /** As the spec has it: a path is absolute. */
  type: string;
  traits: SourceTraits & SinkTraits;
  bundle: ConnectorBundle;
  /** Each fault's path starts at the node, and its message follows the name of the setting. */
  readSettings(written: Record<string, unknown>): { settings: Record<string, unknown>; faults: PathProblem[] };
  check(settings: Record<string, unknown>, workflow: WorkflowSpec, path: Path): void;
}

/** By `moduleKey`: each module, or why it did not load. */
export type ConnectorModules = Map<string, ConnectorModule | Problem[]>;

export interface OwnNode extends WrittenNode {
  section: ConnectorSection;
}

export function moduleKey({ section, name }: WrittenNode): string {
  return `${section}.${name}`;
}

/** The sources and sinks whose type is a path or a package. */
export function ownNodes(data: unknown): OwnNode[] {
  return writtenNodes(data).filter(
    (node): node is OwnNode => node.section !== 'services' && isOwnType(node.section, node.keys.type),
  );
}

export class OwnConnectors {
  /** The faults of the modules that did not load. */
  readonly unloaded: PathProblem[] = [];
  private readonly problems: PathProblem[] = [];
  private readonly loaded: { node: OwnNode; module: ConnectorModule; settings?: Record<string, unknown> }[] = [];

  /** Gives each node of `data` its module's code and traits, in place. */
  constructor(data: unknown, modules: ConnectorModules = new Map()) {
    for (const node of ownNodes(data)) {
      const { section, name, keys } = node;
      const module = modules.get(moduleKey(node)) ?? [];
      if (Array.isArray(module)) {
        this.unloaded.push(...module.map((problem) => ({ ...problem, path: [section, name, 'type'] })));
        continue;
      }
      for (const key of DERIVED_KEYS[section].filter((derived) => Object.hasOwn(keys, derived))) {
        this.refuse(node, { path: [key], message: 'is not a known key', hint: 'The runtime uses this name itself.' });
      }
      Object.assign(keys, { type: module.type, traits: module.traits, bundle: module.bundle });
      this.loaded.push({ node, module });
    }
  }

  /** Gives the faults of the modules and of their settings. Call it once the paths among those are absolute. */
  readSettings(): PathProblem[] {
    for (const entry of this.loaded) {
      const { node, module } = entry;
      const { settings, faults } = module.readSettings(ownSettingsOf(node.section, node.keys));
      for (const fault of faults) this.refuse(node, fault);
      if (faults.length === 0) entry.settings = settings;
      // Worker threads read these from the spec, so it must hold their defaults too.
      const { topics, keyField, route, payloadFormat } = module.traits;
      for (const key of [topics, keyField, route?.setting, payloadFormat]) {
        if (key !== undefined && settings[key] !== undefined) node.keys[key] ??= settings[key];
      }
    }
    return [...this.unloaded, ...this.problems];
  }

  /** Calls the `check` of each connector whose settings are sound. */
  check(workflow: WorkflowSpec): PathProblem[] {
    return this.loaded.flatMap(({ node, module, settings }) => {
      const path = [node.section, node.name];
      try {
        if (settings) module.check(settings, workflow, path);
        return [];
      } catch (error) {
        return [{ path, message: `${moduleKey(node)}: ${messageOf(error)}` }];
      }
    });
  }

  private refuse({ section, name }: OwnNode, { path: inner, message, hint }: PathProblem): void {
    const path = [section, name, ...inner];
    this.problems.push({ path, message: `${path.join('.')} ${message}`, hint });
  }
}
