/** Markup in which all text is escaped unless it is markup already. */
import { redact } from '../../base/redaction.js';
import { printable } from '../../telemetry/printable.js';

export class Markup {
  constructor(readonly text: string) {}
}

type Content = Markup | string | number | Content[];

function rendered(content: Content): string {
  if (content instanceof Markup) return content.text;
  if (Array.isArray(content)) return content.map(rendered).join('');
  return printable(redact(String(content))).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function html(parts: TemplateStringsArray, ...contents: Content[]): Markup {
  return new Markup(parts.reduce((text, part, index) => text + rendered(contents[index - 1]) + part));
}
