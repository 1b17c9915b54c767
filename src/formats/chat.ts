/** Keeps a value from being read as a mention or a disguised link by the chat service that a webhook belongs to. */

/** It shows as nothing. Unlike a backslash, it does so within code and in fields with no markup too. */
const BREAK = '\u200b';
const ENTITIES: Record<string, string> = { '&': '&amp;', '<': '&lt;', '>': '&gt;' };

/** Slack's markup is all in angle brackets, but in blocks it also finds a bare `@here`. */
const forSlack = (value: string): string =>
  value.replace(/[&<>]/g, (character) => ENTITIES[character]).replace(/(?<![a-z\d])@/gi, `@${BREAK}`);

/** Discord finds `@everyone` even within a word. */
const forDiscord = (value: string): string => value.replace(/@|\](?=\(|$)/g, `$&${BREAK}`);

/** Any other server gets values as they are, since it may be no chat at all. */
export function chatQuoter(url: string): (value: string) => string {
  const { hostname } = new URL(url);
  if (/(?:^|\.)slack(?:-gov)?\.com\.?$/.test(hostname)) return forSlack;
  return /(?:^|\.)discord(?:app)?\.com\.?$/.test(hostname) ? forDiscord : (value) => value;
}
