/** Prepares a workflow file's text for the YAML parser, keeping every character at its line and column. */

// Unicode reserves these code points for a program's own use, so no real text holds them.
const SYNTAX = '{},[]';
const MASKS = '\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4';

/**
 * Hides braces that YAML would take for a map: those of a variable, so that one can stand inside `{ ... }` or `[ ... ]`,
 * and those that open a topic, so that the missing quotes are reported along with every other problem.
 */
export function mask(text: string): string {
  const hide = (part: string): string => part.replace(/[{},[\]]/g, (char) => MASKS[SYNTAX.indexOf(char)]);
  const lines = text.replace(/^\ufeff/, '').replace(/\r\n?/g, '\n');
  // Text copied from a web page has no-break spaces in its indents and after its keys.
  const spaced = lines.replace(/^[ \u00a0-]*(?:[\w-]+:[ \u00a0]+)?/gm, (start) => start.replaceAll('\u00a0', ' '));
  return withoutJsonComments(spaced)
    .replace(/\$\{\w+(?::-[^{}\n"']*)?\}/g, hide)
    .replace(/(?<=^ *topic: +)\{\w+\}|(?<=^ *- +)\{\w+\}(?=\/)/gm, hide);
}

/** Editors allow comments in JSON settings. One starts after a space or punctuation, which the `//` of a URL does not. */
function withoutJsonComments(text: string): string {
  if (!/^\s*(?:\{\s*(?:"|\/[/*])|\/[/*])/.test(text)) return text;
  return text.replace(
    /"(?:[^"\\\n]|\\.)*"|(?<=^|[\s,"{}[\]]|\d|true|false|null)(?:\/\/.*|\/\*[\s\S]*?\*\/)/g,
    (part) => (part[0] === '"' ? part : part.replace(/./g, ' ')),
  );
}

export function unmask(text: string): string {
  return text.replace(/[\ufdd0-\ufdd4]/g, (char) => SYNTAX[MASKS.indexOf(char)]);
}
