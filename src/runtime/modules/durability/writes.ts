/** Finds the places that change a variable, or a part of what it holds. */
import type { Source, Variable } from './source.js';
import { ADDING, ALTERING, calleeOf, isCall, type Node, nameOf, receiverOf, rootOf } from './syntax.js';

export interface Write {
  node: Node;
  /** What is changed: the variable, or a chain that starts at it. */
  target: Node;
  /** An assignment's operator, `++`, `delete` or a method's name. */
  how: string;
  /** The key of a member of a Map or of an object. */
  key?: Node;
  value?: Node;
  /** It goes through another variable, as in `const van = vans.get(id); van.count++`. */
  isIndirect?: boolean;
}

export const isMethod = ({ node, how }: Write): boolean => isCall(node) && ALTERING.includes(how);

/** All writes in the code, by the variable that they change. Those through `this` are left out. */
export function writesIn(source: Source): Map<Variable, Write[]> {
  const writes = new Map<Variable, Write[]>();
  const add = (variable: Variable, write: Write): void =>
    void writes.set(variable, [...(writes.get(variable) ?? []), write]);
  for (const write of source.nodes.flatMap((node) => writeAt(source, node) ?? [])) {
    const variable = source.variableOf(rootOf(write.target));
    if (!variable) continue;
    add(variable, write);
    if (write.target.type === 'Identifier' && !isCall(write.node)) continue;
    const values = source.valuesOf(variable).flatMap(alternativesOf);
    for (const owner of new Set(values.map((value) => source.variableOf(rootOf(value))))) {
      if (owner && owner !== variable) add(owner, { ...write, isIndirect: true });
    }
  }
  return writes;
}

export function writeAt(source: Source, node: Node): Write | undefined {
  const keyIn = (target: Node): Node | undefined =>
    target.type === 'MemberExpression' && target.computed ? target.property : undefined;
  if (node.type === 'AssignmentExpression')
    return { node, target: node.left, how: node.operator, key: keyIn(node.left), value: node.right };
  if (node.type === 'UpdateExpression') return { node, target: node.argument, how: '++' };
  if (node.type === 'UnaryExpression' && node.operator === 'delete')
    return { node, target: node.argument, how: 'delete' };
  if (node.type !== 'CallExpression') return undefined;
  const [target, how, [first, second]] = [receiverOf(node), nameOf(node), node.arguments];
  if (source.textOf(calleeOf(node)) === 'Object.assign' && second) return { node, target: first, how, value: second };
  if (!target || !ALTERING.includes(how)) return undefined;
  if (how === 'set' && second) return { node, target, how, key: first, value: second };
  return { node, target, how, value: ADDING.includes(how) ? node.arguments.at(-1) : undefined };
}

/** The expressions of which this one gives one. */
export function alternativesOf(node: Node): Node[] {
  if (node.type === 'LogicalExpression') return [node.left, node.right].flatMap(alternativesOf);
  if (node.type === 'ConditionalExpression') return [node.consequent, node.alternate].flatMap(alternativesOf);
  return node.type === 'AssignmentExpression' ? [node.left, ...alternativesOf(node.right)] : [node];
}
