/** Small questions about a syntax tree that need no knowledge of its scopes. */
import type { AnyNode, CallExpression, Function as FunctionNode, NewExpression } from 'acorn';

export type Node = AnyNode;
export type Fn = Extract<Node, FunctionNode>;
export type Call = CallExpression | NewExpression;

/** The methods by which an array, a Map or a Set gains, loses or moves members. */
export const ADDING = ['push', 'unshift', 'add', 'set', 'splice', 'fill'];
export const REMOVING = ['delete', 'clear', 'shift', 'pop'];
export const ALTERING = [...ADDING, ...REMOVING, 'sort', 'reverse'];

export const isFunction = (node: Node | undefined): node is Fn => node !== undefined && 'params' in node;
export const isCall = (node: Node | undefined): node is Call => node !== undefined && 'callee' in node;
export const contains = (outer: Node, inner: Node): boolean => outer.start <= inner.start && inner.end <= outer.end;

/** The name of a variable, of the property that is read or defined, or of the function that is called. */
export function nameOf(node: Node | undefined): string {
  if (isCall(node)) return nameOf(calleeOf(node));
  if (node?.type === 'Identifier') return node.name;
  if (node?.type === 'MemberExpression') return node.computed ? '' : nameOf(node.property);
  if (node?.type === 'Property' || node?.type === 'MethodDefinition') return node.computed ? '' : nameOf(node.key);
  return '';
}

/** The compiler calls an import as `(0, import_rxjs.map)(...)`. */
export function calleeOf({ callee }: Call): Node {
  return callee.type === 'SequenceExpression' ? (callee.expressions.at(-1) as Node) : callee;
}

/** What a method is called on. */
export function receiverOf(call: Call): Node | undefined {
  const callee = calleeOf(call);
  return callee.type === 'MemberExpression' ? callee.object : undefined;
}

/** The start of a chain such as `byVan.get(van).fixes[0]`, whose end is a part of it and no copy. */
export function rootOf(node: Node): Node {
  if (node.type === 'MemberExpression') return rootOf(node.object);
  if (node.type === 'ChainExpression') return rootOf(node.expression);
  if (node.type === 'AssignmentExpression') return rootOf(node.left);
  const receiver = isCall(node) && ['get', 'at'].includes(nameOf(node)) && receiverOf(node);
  return receiver ? rootOf(receiver) : node;
}

export function isConstant(node: Node): boolean {
  if (node.type === 'UnaryExpression') return isConstant(node.argument);
  return node.type === 'Literal' || (node.type === 'Identifier' && ['undefined', 'Infinity'].includes(node.name));
}

export function isCollection(node: Node): boolean {
  if (node.type === 'NewExpression') return /^(Weak)?(Map|Set)$|Array$/.test(nameOf(node));
  return node.type === 'ArrayExpression' || node.type === 'ObjectExpression';
}

/** The part of a branch or a loop that decides which way it goes. */
export function testOf(node: Node): Node | undefined {
  if (node.type === 'SwitchStatement') return node.discriminant;
  return ('test' in node && node.test) || undefined;
}
