/** The user's own part of a bundle, parsed, with its variables resolved. */
import { parse } from 'acorn';
import { full, fullAncestor } from 'acorn-walk';
import { analyze, type Variable } from 'eslint-scope';
import type { Place } from '../../../base/errors.js';
import type { Bundle } from '../bundle.js';
import { isDependency, tracerOf } from '../locate.js';
import type { Tracer } from '../stacks.js';
import { type Call, calleeOf, type Fn, isCall, isFunction, type Node, nameOf } from './syntax.js';

export type { Variable };

/** The compiler heads each file's code with its path. */
const FILE_HEADING = /^(?=\/\/ \S.*\.\w+$)/m;
const NOT_OWN = /^\/\/ (.*node_modules\/|.*\.json\n)/;

export class Source {
  /** In the order of the code, each after its parts. */
  readonly nodes: Node[] = [];
  readonly variables: Variable[];
  private readonly code: string;
  private readonly trace: Tracer;
  private readonly parents = new Map<Node, Node>();
  private readonly resolved = new Map<Node, Variable>();
  private readonly insides = new Map<Node, Node[]>();
  private callers: Map<Fn, Call[]> | undefined;

  constructor(private readonly bundle: Bundle) {
    // Packages and data may be megabytes. Only their line breaks stay, so that the source map still fits.
    const files = bundle.code.split(FILE_HEADING);
    this.code = files.map((text) => (NOT_OWN.test(text) ? text.replace(/[^\n]+/g, '') : text)).join('');
    this.trace = tracerOf(bundle.map);
    const tree = parse(this.code, { ecmaVersion: 'latest', sourceType: 'commonjs', ranges: true });
    fullAncestor(tree, (node, _, ancestors) => {
      this.nodes.push(node);
      this.parents.set(node, ancestors.at(-2) as Node);
    });
    const { scopes } = analyze(tree as never, { ecmaVersion: 2024, sourceType: 'commonjs' });
    this.variables = scopes.flatMap(({ variables }) => variables).filter(({ defs }) => defs.length > 0);
    for (const variable of this.variables) {
      const identifiers = [...variable.identifiers, ...variable.references.map(({ identifier }) => identifier)];
      for (const identifier of identifiers) this.resolved.set(identifier as Node, variable);
    }
  }

  /** Undefined in the compiler's own code, and in a package's. */
  placeOf(node: Node): Place | undefined {
    const before = this.code.slice(0, node.start).split('\n');
    const place = this.trace(before.length, (before.at(-1) as string).length + 1);
    return place && !isDependency(place.file, this.bundle.file) ? place : undefined;
  }

  textOf(node: Node): string {
    return this.code.slice(node.start, node.end);
  }

  parentOf(node: Node): Node | undefined {
    return this.parents.get(node);
  }

  /** Innermost first. */
  ancestorsOf(node: Node): Node[] {
    const parent = this.parentOf(node);
    return parent ? [parent, ...this.ancestorsOf(parent)] : [];
  }

  functionOf(node: Node): Fn | undefined {
    return this.ancestorsOf(node).find(isFunction);
  }

  /** The node and all its parts. */
  inside(outer: Node): Node[] {
    const found = this.insides.get(outer) ?? [];
    if (found.length === 0) full(outer, (node) => void found.push(node));
    this.insides.set(outer, found);
    return found;
  }

  variableOf(node: Node | undefined): Variable | undefined {
    return node && this.resolved.get(node);
  }

  declarationOf(variable: Variable): Node {
    return variable.identifiers[0] as Node;
  }

  /** The variables that a name or a pattern binds. */
  boundBy(pattern: Node): Variable[] {
    return this.inside(pattern).flatMap((node) => this.variableOf(node) ?? []);
  }

  readsOf({ references }: Variable): Node[] {
    return references.filter((reference) => reference.isRead()).map(({ identifier }) => identifier as Node);
  }

  /** All that is assigned to it, or that it is destructured from. */
  valuesOf({ references, defs }: Variable): Node[] {
    const declared = defs.filter(({ type }) => type === 'FunctionName' || type === 'ClassName');
    return [...declared.map(({ node }) => node), ...references.flatMap(({ writeExpr }) => writeExpr ?? [])] as Node[];
  }

  /** The expressions that a value may come from, through variables, literal objects and the user's own functions. */
  originsOf(node: Node, seen = new Set<Node>()): Node[] {
    if (seen.has(node)) return [];
    seen.add(node);
    const variable = this.variableOf(node);
    let earlier: Node[] = variable ? this.valuesOf(variable) : [];
    if (node.type === 'MemberExpression' && !node.computed) {
      const members = this.originsOf(node.object, seen).flatMap((owner) => this.membersOf(owner, seen));
      earlier = members.flatMap((member) =>
        'value' in member && nameOf(member) === nameOf(node) ? (member.value as Node) : [],
      );
    } else if (node.type === 'CallExpression' && nameOf(node) !== '__toESM') {
      earlier = this.originsOf(calleeOf(node), seen).filter(isFunction).flatMap(this.resultsOf);
    }
    return earlier.length > 0 ? earlier.flatMap((each) => this.originsOf(each, seen)) : [node];
  }

  functionsOf(node: Node): Fn[] {
    return this.originsOf(node).filter(isFunction);
  }

  readonly resultsOf = (fn: Fn): Node[] => {
    if (fn.body.type !== 'BlockStatement') return [fn.body];
    const returns = this.inside(fn).filter((node) => node.type === 'ReturnStatement');
    return returns.flatMap((node) => (this.functionOf(node) === fn && node.argument) || []);
  };

  callsOf(fn: Fn): Call[] {
    if (!this.callers) {
      this.callers = new Map();
      for (const call of this.nodes.filter(isCall)) {
        for (const callee of this.functionsOf(calleeOf(call)))
          this.callers.set(callee, [...(this.callers.get(callee) ?? []), call]);
      }
    }
    return this.callers.get(fn) ?? [];
  }

  /** The name under which a module whose path matches exports this value. */
  exportOf(node: Node, path: RegExp): string | undefined {
    const isModule = (value: Node): boolean =>
      this.originsOf(value).some((origin) => {
        const [given] = isCall(origin) ? origin.arguments : [];
        if (nameOf(origin) === '__toESM' && given) return isModule(given);
        return nameOf(origin) === 'require' && given?.type === 'Literal' && path.test(String(given.value));
      });
    if (node.type === 'MemberExpression') return isModule(node.object) ? nameOf(node) : undefined;
    const declarator = this.variableOf(node)?.defs[0].node as Node | undefined;
    if (declarator?.type !== 'VariableDeclarator' || !declarator.init) return undefined;
    const { id, init } = declarator;
    if (id.type !== 'ObjectPattern') return init.type === 'MemberExpression' ? this.exportOf(init, path) : undefined;
    const property = id.properties.find((each) => each.type === 'Property' && nameOf(each.value) === nameOf(node));
    return property && isModule(init) ? nameOf(property) : undefined;
  }

  private membersOf(owner: Node, seen: Set<Node>): Node[] {
    if (owner.type === 'ObjectExpression') return owner.properties;
    const classes = owner.type === 'NewExpression' ? this.originsOf(owner.callee, seen) : [];
    return classes.flatMap((each) =>
      each.type === 'ClassExpression' || each.type === 'ClassDeclaration' ? each.body.body : [],
    );
  }
}
